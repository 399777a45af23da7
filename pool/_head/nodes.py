"""The head's side of the supervisors: who has joined, whose workers are ready, and who is lost."""

import sys
from collections.abc import Callable, Iterable, Sequence
from textwrap import indent

from pool._common.logs import LogWriter, tail, worker_log
from pool._common.timeouts import SILENCE_SECONDS, SILENT_TICKS
from pool._head.jobs import JobWatch
from pool._head.lifecycle import Lifecycle
from pool._head.mpi import MpiLayout
from pool._head.roster import Node, Roster
from pool._head.router import Router
from pool._ipyparallel.controller import Controller
from pool._transport.sockets import Message, pack
from pool._version import __version__


class Nodes:
    def __init__(
        self,
        lifecycle: Lifecycle,
        router: Router,
        job: JobWatch,
        controller: Controller,
        on_change: Callable[[], None],
    ) -> None:
        self.roster = Roster()
        self._lifecycle = lifecycle
        self._router = router
        self._job = job
        self._controller = controller
        self._changed = on_change
        self._folder = job.request.folder
        self._logs = LogWriter(self._folder)
        self._mpi = MpiLayout(self.roster) if job.request.options.mpi else None

    def tell(self, kind: str, ranks: Iterable[int] | None = None, **fields: object) -> None:
        """Each node that has some of `ranks` is told which. None stands for all."""
        wanted = set(self.roster.workers if ranks is None else ranks)
        for node in self.roster.living_nodes:
            if own := sorted(wanted.intersection(node.ranks)):
                self._router.send(node.identity, pack(kind, ranks=own, **fields))

    def welcome(self, identity: bytes, hello: Message) -> None:
        ours = [*sys.version_info[:2], __version__]
        if hello["versions"] != ours:
            describe = "Python {}.{} with jupyter-pool {}".format
            self._lifecycle.end(
                f"Workers on {hello['host']} run {describe(*hello['versions'])}, but this notebook "
                f"runs {describe(*ours)}, and they cannot exchange code. Set `python` to an "
                "interpreter that matches.",
                "StartError",
            )
            return
        node = self.roster.add_node(identity, hello)
        info = self._controller.engine_info
        self._router.send(identity, pack("welcome", ranks=list(node.ranks), engine_info=info))
        self._changed()

    def hear(self, node: Node, message: Message) -> None:
        match message["kind"]:
            case "output":
                for rank, kind, content in message["events"]:
                    if kind in ("stdout", "stderr", "log"):
                        self._logs.write(rank, content)
            case "worker":
                self._worker_changed(message["rank"], message["facts"])
            case "launchable" if self._mpi and self._mpi.offer(node, message):
                self.tell("start", afresh=True, **self._mpi.next_launch())
            case "relay" if self._mpi and (other := self._mpi.node_named(message.pop("to"))):
                self._router.send(other.identity, pack(**message, sender=self._mpi.name_of(node)))
            case "failed":
                self._lifecycle.end(f"On {node.host}: {message['reason']}", "StartError")
            case "terminated":
                self._lose_node(node, f"the supervisor on {node.host} was told to end (SIGTERM)")

    def replace(self, ranks: Sequence[int], *, afresh: bool) -> None:
        reachable = [rank for rank in ranks if not self.roster.node_of(rank).gone]
        if self._mpi and len(reachable) < self.roster.size:
            return  # MPI's ranks start together or not at all
        for rank in reachable:
            self._controller.dismiss(rank)
            self.roster.reset(rank, self.roster.node_of(rank))
        launch = self._mpi.next_launch() if self._mpi else {}
        self.tell("start", reachable, afresh=afresh, **launch)

    def tick(self) -> None:
        for node in self.roster.living_nodes:
            node.silent_ticks += 1
            if not self._router.reaches(node.identity):
                self._lose_node(node, f"the supervisor on {node.host} died")
            elif node.silent_ticks == SILENT_TICKS:
                self._lifecycle.spawn(self._lose_unless_suspended(node))

    def _worker_changed(self, rank: int, facts: Message) -> None:
        if "identity" in facts:
            self._controller.admit(facts["identity"])
        if facts["state"] == "lost":
            if facts["terminated"]:
                self._lifecycle.spawn(self._lose_unless_job_ended([rank], facts["reason"]))
            else:
                self._lose([rank], facts["reason"])
            return
        self.roster.workers[rank].update(facts)
        if not self._lifecycle.is_open and self.roster.count("ready") == self.roster.size:
            self._lifecycle.is_open = True
            self._lifecycle.note_use()
        if self._lifecycle.is_open or self._job.scheduler.remote:
            self._changed()

    def _lose(self, ranks: Iterable[int], reason: str) -> None:
        for rank in ranks:
            worker = self.roster.workers[rank]
            # Also for a worker that had died before its node went.
            worker["beyond_repair"] = self.roster.node_of(rank).gone
            if worker["state"] == "lost" or self._lifecycle.ending:
                continue
            self._controller.dismiss(rank)
            self._logs.write(rank, f"Worker lost: {reason}\n".encode())
            worker.update(state="lost", reason=reason)
            if not self._lifecycle.is_open:
                log = indent(tail(worker_log(self._folder, rank), 15), "    ")
                text = f"Worker {rank} on {worker['host']} did not start:\n{log}"
                self._lifecycle.end(text, "StartError")
        self._changed()
        if not self.roster.living_nodes:
            self._lifecycle.end(reason, "WorkerLostError")

    def _lose_node(self, node: Node, reason: str) -> None:
        node.gone = True
        if not self._lifecycle.ending:
            self._lifecycle.spawn(self._lose_unless_job_ended(node.ranks, reason))

    async def _lose_unless_job_ended(self, ranks: Sequence[int], reason: str) -> None:
        """A scheduler's signal arrives before its explanation, which is the better reason."""
        await self._job.await_end(1)
        if self._job.scheduler.remote and any(self.roster.node_of(rank).gone for rank in ranks):
            await self._job.await_end(3)
        self._lose(ranks, reason)

    async def _lose_unless_suspended(self, node: Node) -> None:
        if (await self._job.refresh()).state == "suspended":
            node.silent_ticks = 0
        elif node.silent_ticks >= SILENT_TICKS:
            node.gone = True
            reason = f"node {node.host} is unreachable: it has been silent for {SILENCE_SECONDS} s"
            self._lose(node.ranks, reason)
