"""Which job has which ranks: resizing, repair by a new job, and what a job's end means."""

from collections.abc import Callable, Sequence

from pool._common.errors import PoolError
from pool._common.ranks import plural
from pool._common.timeouts import TICK_SECONDS
from pool._head.fleet import Fleet
from pool._head.jobs import JobWatch
from pool._head.lifecycle import Lifecycle
from pool._head.nodes import Nodes
from pool._head.renewal import Renewal
from pool._head.tasks import Tasks
from pool._protocol.control import Ending, Resize

_START_SECONDS = 10 * 60
_MOVING = "The pool is about to move to its next job. Try again once it has."


class Staffing:
    """Acts on requests for other workers, and on the jobs' news."""

    def __init__(
        self,
        lifecycle: Lifecycle,
        fleet: Fleet,
        nodes: Nodes,
        tasks: Tasks,
        renewal: Renewal,
        say: Callable[[str], None],
    ) -> None:
        self.error: Ending | None = None  # why the last further job gave no workers
        self._lifecycle = lifecycle
        self._fleet = fleet
        self._nodes = nodes
        self._roster = nodes.roster
        self._tasks = tasks
        self._renewal = renewal
        self._say = say
        self._growth: JobWatch | None = None  # until it is open
        self._is_awaited = True
        self._starting_ticks: dict[int, int] = {}  # by the job's number

    async def resize(self, request: Resize) -> None:
        self.error = None
        if self._renewal.is_under_way:
            self.error = Ending(_MOVING, "PoolError")
            return
        if self._growth and self._growth.ranks[-1] + 1 == request.size:  # it keeps its place
            self._is_awaited = request.waits
            return
        self._end_growth()
        unopened = (job for job in self._fleet.living if not job.is_open)
        if waiting := [job.title for job in unopened if job.ranks[0] < request.size]:
            self.error = Ending(f"Wait until {waiting[0]} has repaired the pool.", "PoolError")
            return
        size, self._is_awaited = self._roster.size, request.waits
        if request.size > size:
            self._growth = await self._add(range(size, request.size), request.size)
        else:
            self._shrink(request.size)

    def _end_growth(self) -> None:
        job, self._growth = self._growth, None
        if job is not None and not job.is_open and job in self._fleet.living:
            self._shrink(job.ranks[0])

    def _shrink(self, size: int) -> None:
        self._tasks.recall(range(size, self._roster.size))
        self._nodes.shrink(size)
        self._release_unneeded(lambda rank: rank >= size)

    def _release_unneeded(self, is_taken: Callable[[int], bool]) -> None:
        """Let go of the jobs that have no ranks left."""
        for job in list(self._fleet.living):
            held = [rank for node in self._roster.nodes_of(job) for rank in node.ranks]
            if all(map(is_taken, held if job.is_open else job.ranks)):
                self._nodes.release(job)

    async def replace(self, ranks: Sequence[int], *, afresh: bool) -> None:
        """Start new workers: on their nodes, or where those are gone, in a new job."""
        workers, self.error = self._roster.workers, None
        ranks = [rank for rank in ranks if rank in workers and not workers[rank].awaits_job]
        homeless = [rank for rank in ranks if workers[rank].beyond_repair]
        if self._renewal.is_handing_over or (homeless and self._renewal.is_under_way):
            self.error = Ending(_MOVING, "PoolError")
            return
        self._nodes.replace(ranks, afresh=afresh)
        if homeless and not self._fleet.options.mpi:
            self._nodes.vacate(homeless)
            self._release_unneeded(homeless.__contains__)
            if await self._add(homeless, self._roster.size) is None:
                self._nodes.lose_waiting(homeless, "its new job was refused")

    async def _add(self, ranks: Sequence[int], size: int) -> JobWatch | None:
        try:
            return await self._fleet.add(ranks, size)
        except PoolError as error:
            self.error = Ending(str(error), type(error).__name__)
            return None

    def tick(self) -> None:
        for job in list(self._fleet.living):
            if not (job.is_open or job.is_standby) and job.status.state == "running":
                self._starting_ticks[job.number] = self._starting_ticks.get(job.number, 0) + 1
                if self._starting_ticks[job.number] * TICK_SECONDS > _START_SECONDS:
                    job.fail_start(f"has run for {_START_SECONDS // 60} minutes without workers")
        if (growth := self._growth) and (growth.is_open or growth not in self._fleet.living):
            self._growth = None
            if growth.is_open and not self._is_awaited:
                self._say(f"The pool has grown to {plural(self._roster.size, 'worker')}.")

    def judge(self) -> None:
        """Act on the jobs that have ended, or can never start."""
        for job in list(self._fleet.living):
            status = job.status
            if self._lifecycle.ending or job not in self._fleet.living:
                continue
            if job.failure:
                self._failed(job, job.failure)
            elif status.hopeless and not job.has_nodes:
                job.fail(f"{job.title} can never start: {status.reason}", "SchedulerError")
            elif status.state == "ended" and job.is_open:
                self._ended(job)
            elif status.state == "ended":
                job.fail_start(f"ended before its workers started: {status.reason}")

    def _failed(self, job: JobWatch, failure: Ending) -> None:
        if job.is_open or not job.number:
            self._lifecycle.end(failure.reason, failure.error)
            return
        self._nodes.release(job)
        if self._renewal.replaces(job, failure.reason):
            return
        self.error = failure
        if job is self._growth:
            self._growth = None
            self._shrink(job.ranks[0])
            if not self._is_awaited:
                self._say(f"The pool keeps its size. {failure.reason}")
        elif not job.is_standby:
            self._nodes.lose_waiting(job.ranks, failure.reason)

    def _ended(self, job: JobWatch) -> None:
        reason = f"{job.title} ended: {job.status.reason}"
        is_covered = self._renewal.covers(job)
        ranks = [rank for node in self._roster.nodes_of(job) for rank in node.ranks]
        if len(ranks) == self._roster.size:
            self._lifecycle.end(reason, "WorkerLostError")
            return
        self._nodes.release(job)
        if not is_covered:
            self._nodes.lose(ranks, reason)
