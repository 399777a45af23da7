"""The head's side of the supervisors: who has joined, whose workers are ready, and who is lost."""

import contextlib
import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from textwrap import indent

from msgspec.structs import replace

from pool._common.logs import LogWriter, tail, worker_log
from pool._common.timeouts import SILENCE_SECONDS, SILENT_TICKS, TICK_SECONDS
from pool._head.jobs import JobWatch
from pool._head.lifecycle import Lifecycle
from pool._head.mpi import MpiLayout
from pool._head.roster import Node, Roster
from pool._head.router import Router
from pool._ipyparallel.controller import Controller
from pool._protocol.control import Deliver, NodeRequest, Output, WorkerState
from pool._protocol.node import (
    Assign,
    DaemonStep,
    FromNode,
    GpuFailed,
    Join,
    Launchable,
    Start,
    StartFailed,
    Terminated,
    WorkerChanged,
    WorkerReady,
)
from pool._state.release import own_release

logger = logging.getLogger(__name__)


class Nodes:
    """Acts on the supervisors' messages, and on their silence."""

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
        self._patient_ticks = math.ceil(job.request.options.patience / TICK_SECONDS)
        self._logs = LogWriter(self._folder)
        self._mpi = MpiLayout(self.roster) if job.request.options.mpi else None

    def send(self, message: NodeRequest | Start | Deliver) -> None:
        """Send to each node that has some of the message's ranks, naming only those."""
        if isinstance(message, Deliver):
            self._deliver(message)
            return
        wanted = set(message.ranks)
        for node in self.roster.living_nodes:
            if own := sorted(wanted.intersection(node.ranks)):
                self._router.send(node.identity, replace(message, ranks=own))

    def _deliver(self, message: Deliver) -> None:
        """Pass on the owner's requests. Each goes to a node once, for all of its workers there."""
        by_node: dict[bytes, list[tuple[dict[int, str], bytes]]] = defaultdict(list)
        for workers, data in message.requests:
            shares: dict[bytes, dict[int, str]] = defaultdict(dict)
            for rank, identity in workers.items():
                if not (node := self.roster.node_of(rank)).gone:
                    shares[node.identity][rank] = identity
            for name, share in shares.items():
                by_node[name].append((share, data))
        for name, requests in by_node.items():
            self._router.send(name, Deliver(requests))

    def admit(self, identity: bytes, join: Join) -> None:
        """Give a new node its ranks, or end the pool if it runs another release."""
        own = own_release(with_source=False)
        if (theirs := (join.python, join.version)) != (ours := (own.python, own.version)):
            describe = "Python {} with jupyter-pool {}".format
            self._lifecycle.end(
                f"Workers on {join.host} run {describe(*theirs)}, but this notebook "
                f"runs {describe(*ours)}, and they cannot exchange code. Set `python` "
                "to an interpreter that matches.",
                "StartError",
            )
            return
        node = self.roster.add_node(identity, join)
        logger.info("%s has joined, with the ranks %s", node.host, list(node.ranks))
        self._router.send(identity, Assign(list(node.ranks), self._controller.engine_info))
        self._changed()

    def receive(self, node: Node, message: FromNode) -> None:
        match message:
            case Output(events):
                for rank, kind, content in events:
                    if kind in ("stdout", "stderr", "log"):
                        self._logs.write(rank, content)
            case WorkerReady(rank, worker):
                self._controller.admit(worker.identity)
                self.roster.workers[rank] = worker
                self._worker_changed()
            case WorkerChanged(rank, WorkerState.LOST, reason, terminated=True):
                self._lifecycle.spawn(self._lose_unless_job_ended([rank], reason))
            case WorkerChanged(rank, WorkerState.LOST, reason):
                self._lose([rank], reason)
            case WorkerChanged(rank, state, reason):
                self.roster.update(rank, state=state, reason=reason)
                self._worker_changed()
            case GpuFailed(rank, error):
                self.roster.update(rank, gpu_failure=error)
            case Launchable() if self._mpi and self._mpi.offer(node, message):
                self.send(self._mpi.next_launch(afresh=True))
            case DaemonStep(to) if self._mpi and (other := self._mpi.node_named(to)):
                self._router.send(other.identity, replace(message, node=self._mpi.name_of(node)))
            case StartFailed(reason):
                self._lifecycle.end(f"On {node.host}: {reason}", "StartError")
            case Terminated():
                self._lose_node(node, f"the supervisor on {node.host} was told to end (SIGTERM)")

    def replace(self, ranks: Sequence[int], *, afresh: bool) -> None:
        reachable = [rank for rank in ranks if not self.roster.node_of(rank).gone]
        if self._mpi and len(reachable) < self.roster.size:
            return  # MPI's ranks start together or not at all
        for rank in reachable:
            self._controller.dismiss(rank)
            self.roster.reset(rank, self.roster.node_of(rank))
        self.send(self._mpi.next_launch(afresh) if self._mpi else Start(reachable, afresh))

    def tick(self) -> None:
        for node in self.roster.living_nodes:
            node.silent_ticks += 1
            if not self._router.reaches(node.identity):
                self._lose_node(node, f"the supervisor on {node.host} died")
            elif node.silent_ticks == self._patient_ticks:
                self._lifecycle.spawn(self._lose_unless_suspended(node))
            elif node.silent_ticks == SILENT_TICKS:
                self._mark_silent(node, f"node {node.host} has been silent for {SILENCE_SECONDS} s")

    def heard(self, node: Node) -> None:
        if node.is_silent and not node.gone:
            self._mark_silent(node, "")
        node.silent_ticks = 0

    def _mark_silent(self, node: Node, reason: str) -> None:
        logger.info("%s", reason or f"{node.host} is back")
        node.is_silent = bool(reason)
        for rank in node.ranks:
            is_ready = self.roster.workers[rank].is_ready
            self.roster.update(
                rank, is_silent=node.is_silent, **{"reason": reason} if is_ready else {}
            )
        self._changed()

    def _worker_changed(self) -> None:
        if not self._lifecycle.is_open and self.roster.is_ready:
            self._lifecycle.is_open = True
            self._lifecycle.note_use()
            with contextlib.suppress(OSError):
                self._job.request.started.touch()
        if self._lifecycle.is_open or self._job.scheduler.remote:
            self._changed()

    def _lose(self, ranks: Iterable[int], reason: str) -> None:
        for rank in ranks:
            worker = self.roster.workers[rank]
            # Also for a worker that had died before its node went.
            self.roster.update(rank, beyond_repair=self.roster.node_of(rank).gone)
            if worker.state is WorkerState.LOST or self._lifecycle.ending:
                continue
            self._controller.dismiss(rank)
            self._logs.write(rank, f"Worker lost: {reason}\n".encode())
            logger.info("Worker %s is lost: %s", rank, reason)
            self.roster.update(rank, state=WorkerState.LOST, reason=reason, is_silent=False)
            if not self._lifecycle.is_open:
                log = indent(tail(worker_log(self._folder, rank), 15), "    ")
                text = f"Worker {rank} on {worker.host} did not start:\n{log}"
                self._lifecycle.end(text, "StartError")
        self._changed()
        if not self.roster.living_nodes:
            self._lifecycle.end(reason, "WorkerLostError")

    def _lose_node(self, node: Node, reason: str) -> None:
        node.gone = True
        if not self._lifecycle.ending:
            self._lifecycle.spawn(self._lose_unless_job_ended(node.ranks, reason))

    async def _lose_unless_job_ended(self, ranks: Sequence[int], reason: str) -> None:
        """Give up on workers, once the scheduler has been asked.

        A scheduler's signal arrives before its explanation, which is the better reason.
        """
        await self._job.await_end(1)
        if self._job.scheduler.remote and any(self.roster.node_of(rank).gone for rank in ranks):
            await self._job.await_end(3)
        self._lose(ranks, reason)

    async def _lose_unless_suspended(self, node: Node) -> None:
        if (await self._job.refresh()).state == "suspended":
            node.silent_ticks = 0
        elif node.silent_ticks >= self._patient_ticks:
            node.gone = True
            waited = f"{self._patient_ticks * TICK_SECONDS:g} s (`--patience` changes that)"
            reason = f"node {node.host} is unreachable: it has been silent for {waited}"
            self._lose(node.ranks, reason)
