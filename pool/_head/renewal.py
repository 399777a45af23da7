"""Moving a pool into its next job, as a time limit nears or after an eviction.

Each worker writes all that it holds, and the next job's worker of that rank reads it and takes
over its identity. So whatever the owner knows of the workers stays true, and it need not be there.
"""

import asyncio
import shutil
import time
from collections.abc import Callable

from pool._common.errors import PoolError
from pool._common.ranks import name_ranks, renewals_left, sentence
from pool._common.timeouts import TICK_SECONDS
from pool._head.fleet import Fleet
from pool._head.jobs import JobWatch
from pool._head.lifecycle import Lifecycle
from pool._head.nodes import Nodes
from pool._head.tasks import Tasks
from pool._protocol.node import Carry

# The workers get a share of a job's length to write in, within bounds.
_MARGIN_SHARE, _LEAST_MARGIN, _MOST_MARGIN = 0.05, 10, 600
_MOST_IDLE_SECONDS = 600
_RETRY_SECONDS = 30
_INSIST_SECONDS = 2


def _margin(job: JobWatch) -> float:
    least = min(_LEAST_MARGIN, job.length / 6)
    return min(max(_MARGIN_SHARE * job.length, least), _MOST_MARGIN)


class Renewal:
    """Queues the next job two margins before the first limit, and hands over one margin before."""

    def __init__(
        self,
        lifecycle: Lifecycle,
        fleet: Fleet,
        nodes: Nodes,
        tasks: Tasks,
        publish: Callable[[], None],
        say: Callable[[str], None],
    ) -> None:
        self.left = fleet.options.renew
        self.is_handing_over = False
        self._lifecycle = lifecycle
        self._fleet = fleet
        self._nodes = nodes
        self._roster = nodes.roster
        self._tasks = tasks
        self._publish = publish
        self._say = say
        self._next: JobWatch | None = None  # until it is open
        self._submission: asyncio.Task[object] | None = None
        self._retry_at = 0.0
        self._said = ""
        self._eviction = ""
        self._has_files = False
        self._folder = fleet.first.request.folder / "carried"

    @property
    def is_under_way(self) -> bool:
        return bool(self.is_handing_over or self._submission or self._next)

    @property
    def _ending_first(self) -> JobWatch | None:
        timed = (job for job in self._fleet.living if job.ends and not job.is_standby)
        return min(timed, key=lambda job: job.ends or 0, default=None)

    def stops(self) -> float | None:
        """When running code is stopped."""
        if (job := self._ending_first) is None or job.ends is None:
            return None
        goes_on = self.left or (self._next and self._next.is_standby)
        return job.ends - (_margin(job) if goes_on else 0)

    def _is_in_use(self, job: JobWatch) -> bool:
        return self._lifecycle.idle_seconds < min(job.length / 4 or 1e9, _MOST_IDLE_SECONDS)

    def tick(self) -> None:
        job, successor = self._ending_first, self._next
        if self._has_files and not self._nodes.carried and not self.is_handing_over:
            self._lifecycle.spawn(self.clean_up())
        if successor and not successor.is_standby:
            self._lifecycle.note_use()  # a wait in the queue is no idleness
            if successor.is_open:
                self._next = None
                self._say(
                    f"The pool goes on in {successor.title}, with {renewals_left(self.left)}."
                )
        elif job is None or job.ends is None or self.is_handing_over or self._submission:
            return
        elif successor:
            if time.time() > job.ends - _margin(job):
                self._begin_hand_over(_margin(job) / 4)
        elif self.left and time.time() > max(job.ends - 2 * _margin(job), self._retry_at):
            if self._is_in_use(job):
                self._submission = self._lifecycle.spawn(self._submit())
            else:
                self._say_once(
                    f"{job.title} nears its time limit. The pool is idle, so it will end with the "
                    "job, and the workers' data too. To have it renewed, run something on it now."
                )

    def _say_once(self, text: str) -> None:
        if text != self._said:
            self._said = text
            self._say(text)

    async def _submit(self) -> None:
        awaited = (job.ranks[-1] + 1 for job in self._fleet.living if not job.is_open)
        size = max([self._roster.size, *awaited])
        try:
            self._next = await self._fleet.add(range(size), size, standby=True)
            self.left -= 1
        except PoolError as error:
            self._retry_at = time.time() + _RETRY_SECONDS
            self._say_once(f"The pool's next job was refused, so save what you need. {error}")
        finally:
            self._submission = None
            self._publish()

    def replaces(self, job: JobWatch, reason: str) -> bool:
        """A job has failed to start. Whether that was the next one, and another takes its place."""
        if job is not self._next:
            return False
        self._next, self.left = None, self.left * job.status.was_evicted
        if job.is_standby and not self.left:
            self._say(f"The pool will not be renewed, so save what you need. {reason}")
        elif not job.is_standby and self.left:
            self._nodes.vacate(self._roster.workers)
            self._submission = self._lifecycle.spawn(self._follow(reason))
            return True
        return False

    async def _follow(self, reason: str) -> None:
        await self._submit()
        if self._next:
            self._nodes.take_over(self._next)
        else:
            self._nodes.lose_waiting(self._roster.workers, reason)

    def covers(self, job: JobWatch) -> bool:
        """Whether the pool goes on in the next job, now that this one has ended. If so, it does."""
        has_next = self._submission or (self._next and self._next.is_standby)
        may_renew = has_next or (self.left and self._is_in_use(job))
        if not self.is_handing_over and not (job.status.was_evicted and may_renew):
            return False
        self._eviction = f"{job.title} ended: {job.status.reason}"
        for node in self._roster.nodes_of(job):
            for rank in list(node.ranks):
                self._roster.detach(rank)
        if not self.is_handing_over:
            self._begin_hand_over(0)
        return True

    def _begin_hand_over(self, patience: float) -> None:
        self.is_handing_over = self._tasks.is_paused = True
        self._publish()
        self._lifecycle.spawn(self._hand_over(patience))

    async def _hand_over(self, patience: float) -> None:
        """Give running work so long to finish, and then move the ranks to the next job."""
        # The owner reports its use at each tick, which covers Dask's work.
        await self._until(lambda: self._lifecycle.idle_seconds > 3 * TICK_SECONDS, patience)
        if self._submission:
            await self._submission
        elif not (self._next and self._next.is_standby) and self.left:
            await self._submit()
        ranks = list(self._roster.workers)
        if self._next and self._next.is_standby:
            await self._carry(ranks)
            self._nodes.are_writing = False
        if self._lifecycle.ending:
            return
        if (successor := self._next) and successor.is_standby:
            self._move(successor)
        else:  # the workers that are left go on for as long as they can
            self._nodes.forget_carried()
            self._nodes.delivery.let_pass(ranks)
            if self._eviction:
                self._nodes.lose([r for r in ranks if not self._roster.node_of(r)], self._eviction)
        self.is_handing_over = self._tasks.is_paused = False
        self._eviction = ""
        self._publish()

    async def _carry(self, ranks: list[int]) -> None:
        def awaited() -> list[int]:
            well = (r for r in ranks if self._roster.workers[r].is_ready)
            return [r for r in well if self._roster.node_of(r) and r not in self._nodes.carried]

        self._tasks.recall(ranks)
        self._tasks.stop_work(ranks, blocks_only=True)
        self._nodes.delivery.hold(ranks)
        self._nodes.are_writing = self._has_files = True
        self._nodes.delivery.send(Carry(awaited(), str(self._folder)))
        deadline = time.monotonic() + 2 * _MOST_MARGIN
        while not await self._until(lambda: not awaited(), _INSIST_SECONDS):
            if self._lifecycle.ending or time.monotonic() > deadline:
                return
            self._tasks.stop_work(awaited(), blocks_only=False)

    def _move(self, successor: JobWatch) -> None:
        carried, workers = self._nodes.carried, self._roster.workers
        ranks = list(workers)
        for rank in [rank for rank, folder in carried.items() if not folder]:
            del carried[rank]  # it has said why
        text = f"{self._eviction}. " if self._eviction else ""
        text += f"The pool is moving to {successor.title}."
        if lost := [rank for rank in ranks if rank not in carried and workers[rank].is_ready]:
            text += f" {sentence(name_ranks(lost))} could not take any variables along."
        self._say(text)
        self._nodes.vacate(ranks)
        self._tasks.forget_holders()
        self._publish()  # ahead of the workers' end, so that the owner takes that for no loss
        for job in [job for job in self._fleet.living if job is not successor]:
            self._nodes.release(job)
        self._nodes.take_over(successor)

    async def clean_up(self) -> None:
        if self._has_files:
            self._has_files = False
            await asyncio.to_thread(shutil.rmtree, self._folder, ignore_errors=True)

    @staticmethod
    async def _until(condition: Callable[[], bool], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not condition() and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
        return condition()
