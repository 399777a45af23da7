"""The head's side of the supervisors: who has joined, whose workers are ready, and who is lost."""

import asyncio
import contextlib
import logging
import math
from collections.abc import Callable, Iterable, Sequence
from textwrap import indent

from msgspec.structs import replace

from pool._common.logs import LogWriter, tail, worker_log
from pool._common.timeouts import SILENCE_SECONDS, SILENT_TICKS, TICK_SECONDS
from pool._head.delivery import Delivery
from pool._head.fleet import Fleet
from pool._head.jobs import JobWatch
from pool._head.lifecycle import Lifecycle
from pool._head.mpi import MpiLayout
from pool._head.roster import Node, Roster
from pool._head.router import Router
from pool._ipyparallel.controller import Controller
from pool._protocol.control import Output, WorkerState
from pool._protocol.node import (
    Assign,
    DaemonStep,
    FromNode,
    GpuFailed,
    Join,
    Launchable,
    Retire,
    Start,
    StartFailed,
    Stop,
    Terminated,
    WorkerChanged,
    WorkerReady,
)
from pool._state.release import own_release

logger = logging.getLogger(__name__)
_MOST_REPAIRS = 10**6  # within a job, so that no later job repeats its random numbers


class Nodes:
    """Acts on the supervisors' messages, and on their silence."""

    def __init__(
        self,
        lifecycle: Lifecycle,
        router: Router,
        fleet: Fleet,
        controller: Controller,
        on_change: Callable[[], None],
    ) -> None:
        self.roster = Roster()
        self.delivery = Delivery(router, self.roster)
        self.carried: dict[int, str] = {}  # by rank: the folder that has its last worker's state
        self.are_writing = False  # for the next job
        self.stops: Callable[[], float | None] = lambda: None
        self._lifecycle = lifecycle
        self._router = router
        self._fleet = fleet
        self._controller = controller
        self._changed = on_change
        self._folder = fleet.first.request.folder
        self._patient_ticks = math.ceil(fleet.options.patience / TICK_SECONDS)
        self._logs = LogWriter(self._folder)
        self._asking = asyncio.Lock()
        self._mpi = MpiLayout(self.roster) if fleet.options.mpi else None

    def admit(self, identity: bytes, join: Join) -> None:
        """Take in a new node, or fail its job if it runs another release."""
        if (job := self._fleet.numbered(join.job)) is None:
            self._router.send(identity, Stop())
            return
        own = own_release(with_source=False)
        if (theirs := (join.python, join.version)) != (ours := (own.python, own.version)):
            describe = "Python {} with jupyter-pool {}".format
            job.fail(
                f"Workers on {join.host} run {describe(*theirs)}, but this notebook "
                f"runs {describe(*ours)}, and they cannot exchange code. Set `python` "
                "to an interpreter that matches."
            )
            return
        node, job.has_nodes = self.roster.add_node(identity, join, job), True
        logger.info("%s has joined, for the ranks %s", node.host, node.share)
        if not job.number:
            self._assign(node)
        elif not job.is_standby:
            self._lifecycle.spawn(self._assign_when_timed(node))

    def take_over(self, job: JobWatch) -> None:
        """Give a job that has stood by its ranks, which must be vacant."""
        job.is_standby = False
        self._mpi = self._mpi and MpiLayout(self.roster)
        for node in self.roster.nodes_of(job):
            self._lifecycle.spawn(self._assign_when_timed(node))

    async def _assign_when_timed(self, node: Node) -> None:
        """Work that waits for the node must know its job's time limit from the start."""
        async with self._asking:
            if node.job.status.is_waiting:
                await node.job.refresh()
        if node.job in self._fleet.living:
            self._assign(node)

    def _assign(self, node: Node) -> None:
        self.roster.move_in(node)
        if node.gone:
            self.lose(node.ranks, f"the supervisor on {node.host} died")
            return
        self.delivery.send_files(node)
        carried = {rank: self.carried[rank] for rank in node.ranks if rank in self.carried}
        repairs = node.job.number * _MOST_REPAIRS
        info, stops = self._controller.engine_info, self.stops() if carried else None
        self._router.send(node.identity, Assign(node.ranks, info, repairs, carried, stops))
        self._changed()

    def receive(self, node: Node, message: FromNode) -> None:
        match message:
            case Output(events):
                for rank, kind, content in events:
                    if kind in ("stdout", "stderr", "log"):
                        self._logs.write(rank, content)
                    elif kind == "carried" and self.are_writing:
                        self.carried[rank] = content
            case WorkerReady(rank) | WorkerChanged(rank) | GpuFailed(rank) if (
                rank not in node.ranks
            ):
                pass
            case WorkerReady(rank, worker, engine):
                self._controller.admit(engine)
                self.roster.workers[rank] = worker
                self.delivery.let_pass([rank])
                self._worker_changed(node.job)
            case WorkerChanged(rank, WorkerState.LOST, reason, terminated=True):
                self._lifecycle.spawn(self._lose_unless_job_ended(node, [rank], reason))
            case WorkerChanged(rank, WorkerState.LOST, reason):
                self.lose([rank], reason)
                self._worker_changed(node.job)
            case WorkerChanged(rank, state, reason):
                self.roster.update(rank, state=state, reason=reason)
                self._worker_changed(node.job)
            case GpuFailed(rank, error):
                self.roster.update(rank, gpu_failure=error)
            case Launchable() if self._mpi and self._mpi.offer(node, message):
                self.delivery.send(self._mpi.next_launch(afresh=not node.job.number))
            case DaemonStep(to) if self._mpi and (other := self._mpi.node_named(to)):
                self._router.send(other.identity, replace(message, node=self._mpi.name_of(node)))
            case StartFailed(reason):
                node.job.fail(f"On {node.host}: {reason}")
            case Terminated():
                self._lose_node(node, f"the supervisor on {node.host} was told to end (SIGTERM)")

    def replace(self, ranks: Sequence[int], *, afresh: bool) -> None:
        """Start new workers for those of the ranks that have a node."""
        reachable = list(filter(self.roster.node_of, ranks))
        if self._mpi and len(reachable) < self.roster.size:
            return  # MPI's ranks start together or not at all
        for rank in reachable:
            self._controller.dismiss(rank)
            self.roster.reset(rank)
        for rank in ranks if afresh else ():
            self.carried.pop(rank, None)
        self.delivery.send(self._mpi.next_launch(afresh) if self._mpi else Start(reachable, afresh))

    def vacate(self, ranks: Iterable[int]) -> None:
        """Have those ranks await a further job. One that is `carried` keeps its identity."""
        for rank in list(ranks):
            if self.roster.workers[rank].state is not WorkerState.LOST:
                self._controller.dismiss(rank)
            self.roster.vacate([rank], are_carried=rank in self.carried)
            if rank not in self.carried:
                self.delivery.discard_held(rank)

    def shrink(self, size: int) -> None:
        dropped = list(range(size, self.roster.size))
        self.delivery.send(Retire(dropped))
        self.carried = {rank: folder for rank, folder in self.carried.items() if rank < size}
        self.vacate(dropped)
        self.roster.shrink(size)

    def release(self, job: JobWatch) -> None:
        """Let go of a job and its nodes."""
        nodes = [node for node in self.roster.nodes_of(job) if not node.gone]
        for node in nodes:
            self._router.send(node.identity, Stop())
            node.gone = True
        self._fleet.release(job, after=self._fleet.options.grace + 0.5 if nodes else 0)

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

    def _worker_changed(self, job: JobWatch) -> None:
        workers = self.roster.workers
        if not job.is_open and (
            not any(workers[rank].awaits_job for rank in job.ranks if rank in workers)
            if job.number
            else self.roster.is_ready
        ):
            job.is_open = self._lifecycle.is_open = True
            self._lifecycle.note_use()
            with contextlib.suppress(OSError):
                job.request.started.touch()
        if job.is_open and not self.are_writing:
            self.forget_carried()
        if self._lifecycle.is_open or job.scheduler.remote:
            self._changed()

    def forget_carried(self) -> None:
        """Keep only what no worker has taken over."""
        for rank in [rank for rank in self.carried if self.roster.workers[rank].is_ready]:
            del self.carried[rank]

    def lose(self, ranks: Iterable[int], reason: str) -> None:
        workers = self.roster.workers
        for rank in list(ranks):
            worker = workers[rank]
            # Also for a worker that had died before its node went.
            self.roster.update(rank, beyond_repair=not self.roster.node_of(rank), awaits_job=False)
            self.delivery.discard_held(rank)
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
        may_go_on = self.carried and not self._mpi  # by a repair
        if all(worker.beyond_repair for worker in workers.values()) and not may_go_on:
            self._lifecycle.end(reason, "WorkerLostError")

    def lose_waiting(self, ranks: Iterable[int], reason: str) -> None:
        """Give up on ranks whose job has not started."""
        ranks = [rank for rank in ranks if rank in self.roster.workers]
        if any(rank in self.carried for rank in ranks) and not self._mpi:
            reason = f"{reason.rstrip('.')}. The variables are on disk, and a repair reads them"
        self.lose(ranks, reason)

    def _lose_node(self, node: Node, reason: str) -> None:
        node.gone = True
        if not self._lifecycle.ending:
            self._lifecycle.spawn(self._lose_unless_job_ended(node, node.share, reason))

    async def _lose_unless_job_ended(self, node: Node, ranks: Sequence[int], reason: str) -> None:
        """Give up on workers, once the scheduler has been asked.

        A scheduler's signal arrives before its explanation, which is the better reason, and which
        decides whether the pool is renewed.
        """
        await node.job.await_end(1)
        if node.job.scheduler.remote and node.gone:
            await node.job.await_end(20 if self._fleet.options.renew else 3)
        self.lose([rank for rank in ranks if rank in node.ranks], reason)

    async def _lose_unless_suspended(self, node: Node) -> None:
        if (await node.job.refresh()).state == "suspended":
            node.silent_ticks = 0
        elif node.silent_ticks >= self._patient_ticks:
            node.gone = True
            waited = f"{self._patient_ticks * TICK_SECONDS:g} s (`--patience` changes that)"
            reason = f"node {node.host} is unreachable: it has been silent for {waited}"
            self.lose(node.ranks, reason)
