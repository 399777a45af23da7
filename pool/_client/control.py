"""Steering a pool, in the same way for its owner, the `pool` command and the panel."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from pool._client import reports
from pool._client.connection import HeadConnection
from pool._client.waiting import await_job, await_showing_job
from pool._common.errors import (
    ConfigError,
    PoolClosedError,
    PoolError,
    WorkerLostError,
    interruption,
    named,
)
from pool._common.ranks import name_ranks, sentence
from pool._common.tables import Text
from pool._config import read_level
from pool._protocol.control import (
    Acknowledged,
    Close,
    GetStacks,
    RefreshJob,
    Replace,
    Resize,
    Stacks,
    Steer,
    Steered,
    WorkerState,
)
from pool._schedulers import JobRequest, Priorities, Scheduler, get_scheduler
from pool._state.jobs import end_without_head, job_request
from pool._state.pools import PoolRecord, read_record

_CATCH_UP_SECONDS = 15
_REPLACEMENT_SECONDS = 300
_STACKS_SECONDS = 3
_RETURN_SECONDS = 10  # for a lost connection to come back, at a close


class Control:
    """One pool's job and workers. With no `head`, only what the scheduler does is possible."""

    def __init__(self, record: PoolRecord, head: HeadConnection | None) -> None:
        self.record = record
        self._head = head

    @property
    def head(self) -> HeadConnection:
        if self._head is not None:
            return self._head
        if self.record.is_open:
            raise _elsewhere(self.record)
        raise PoolClosedError(f"The pool {self.record.name} is closed.")

    def raise_if_ended(self) -> None:
        if self.head.status.ending:
            self.head.wait_until(lambda: False)  # until its job is gone
            raise reports.ended_error(self.head)

    def close(self, reason: str = "") -> str:
        """Have the head end the pool, and wait. Returns what it could not clean up, if anything."""
        head = self.head
        head.send(Close(reason))
        while head.wait_until(lambda: head.is_silent) and not head.is_closed:
            if not head.wait_until(lambda: not head.is_silent, _RETURN_SECONDS * head.is_far):
                head.give_up()
                break
        self.head.join()
        return ending.leftover if (ending := self.head.status.ending) else ""

    # Workers

    def stacks(self, only: int | None = None) -> Text:
        """Where each worker is right now, or the one of rank `only`."""
        self.head.wait_until(lambda: self.head.welcome)
        self.raise_if_ended()
        workers = {r: own for r, own in self.head.status.workers.items() if only in (None, r)}
        ready = sorted(rank for rank, worker in workers.items() if worker.is_ready)
        replies = self.head.request_nodes(GetStacks(ranks=ready), Stacks, _STACKS_SECONDS)
        return reports.stacks(workers, {r: s for reply in replies for r, s in reply.stacks.items()})

    def replace(
        self,
        ranks: list[int],
        *,
        afresh: bool,
        is_ready: Callable[[int], bool] | None = None,
        on_replaced: Callable[[], object] = lambda: None,
        awaits_job: bool = True,
    ) -> list[int]:
        """Start new workers for `ranks`, and wait until each `is_ready`. `afresh` is a restart.

        Those whose node is gone need a new job. Without `awaits_job`, they are left to it.
        """
        head = self.head
        is_ready = is_ready or (lambda rank: head.status.workers[rank].is_ready)

        def lost() -> dict[int, str]:
            workers = head.status.workers
            return {r: workers[r].reason for r in ranks if workers[r].state is WorkerState.LOST}

        if not ranks:
            return []
        if self.record.options.get("mpi"):
            if not afresh:
                who = sentence(name_ranks(ranks))
                raise ConfigError(f"{who} cannot be repaired. {reports.RESTART_MPI}")
            if any(head.status.workers[rank].beyond_repair for rank in ranks):
                raise reports.lost_error(lost(), head.status.workers)
        self._staff(Replace(ranks, afresh))
        if awaits_job:
            await_job(head, ranks)
            self._raise_job_error()
        else:
            ranks = [rank for rank in ranks if not head.status.workers[rank].awaits_job]
        head.wait_until(
            lambda: all(is_ready(r) or r in lost() for r in ranks), _REPLACEMENT_SECONDS
        )
        self.raise_if_ended()
        if replaced := list(filter(is_ready, ranks)):
            on_replaced()
        if reasons := lost():
            raise reports.lost_error(reasons, head.status.workers)
        if late := dict.fromkeys(set(ranks) - set(replaced), "its replacement has not started"):
            raise WorkerLostError(
                f"No replacement came for {name_ranks(late)}. See %pool logs.", late
            )
        return replaced

    def resize(self, size: int, *, waits: bool) -> None:
        """Drop the last ranks, or queue a job for more."""
        head, before = self.head, len(self.head.status.workers)

        def is_over() -> object:
            status = head.status
            has_grown = len(status.workers) >= size and not status.awaits_job(range(size))
            return has_grown or status.job_error

        try:
            self._staff(Resize(size, waits))
            if waits:
                await_showing_job(head, is_over, "to cancel")
        except KeyboardInterrupt:
            if size <= before:
                raise
            head.request(Resize(before), Acknowledged)
            text = "The pool keeps its size, and the new job is cancelled."
            if head.status.job_error:
                text = f"The pool is moving to its next job, which has {size} workers."
            raise interruption(text) from None
        self._raise_job_error()

    def _staff(self, request: Replace | Resize) -> None:
        self.head.request(request, Acknowledged)
        self._raise_job_error()

    def _raise_job_error(self) -> None:
        self.raise_if_ended()
        if error := self.head.status.job_error:
            raise named(error.error)(error.reason)

    # The newest job

    def job(self) -> tuple[Scheduler, JobRequest, str]:
        """The pool's scheduler, what it was asked for, and the job's id."""
        record = self.record
        if record.closed:
            raise PoolClosedError(
                f"The pool {record.name} is closed. `pool list` shows the open ones."
            )
        number = max(record.living_jobs, default=0)
        request = job_request(record, number)
        scheduler = get_scheduler(request.options.scheduler)
        if not record.is_here and not scheduler.remote:
            raise _elsewhere(record)
        if not record.living_jobs:
            raise PoolError(f"The pool {record.name} has no job yet. Try again in a moment.")
        return scheduler, request, record.jobs[number]

    def priorities(self) -> Priorities:
        found: Priorities = self._steer("priorities")
        return found

    def set_priority(self, level: str | int) -> Priorities:
        found: Priorities = self._steer("set_priority", read_level(level))
        return found

    def _steer(self, action: str, level: str | int | None = None) -> Any:
        """Call that method of the scheduler, on the host that has its commands."""
        if not self.record.is_mirror:
            scheduler, request, job_id = self.job()
            return getattr(scheduler, action)(request, job_id, *([] if level is None else [level]))
        if (reply := self.head.request(Steer(action, level), Steered)) is None:
            raise reports.ended_error(self.head)
        if reply.error:
            raise named(reply.error[0])(reply.error[1])
        return reply.priorities and Priorities(*reply.priorities)

    def hold(self, *, held: bool) -> str:
        """Hold the job or release it, and return its title."""
        self._steer("hold" if held else "release")
        scheduler, _, job_id = self.job()
        if (head := self._head) is not None:
            head.send(RefreshJob())  # it may be between two polls
            head.wait_until(lambda: (head.status.job.state == "held") == held, _CATCH_UP_SECONDS)
        return f"{scheduler.title} job {job_id}"


def _elsewhere(record: PoolRecord) -> PoolError:
    return PoolError(f"The pool {record.name} was opened on {record.host}. Run this there.")


@contextlib.contextmanager
def observe(record: PoolRecord) -> Iterator[Control]:
    """Control a pool that some other process has opened."""
    if not (record.is_open and record.is_here):
        yield Control(record, None)
        return
    head = HeadConnection(record, owns=False)
    head.start()
    try:
        yield Control(record, head)
    finally:
        head.hang_up("done")


def close_from_outside(record: PoolRecord, reason: str) -> None:
    """End the pool and its job, even if its head is dead or frozen. Its owner is told `reason`."""
    if record.is_mirror and not record.is_open and not record.closed:
        via = f"--via {record.options['via']}"
        raise PoolError(f"Nothing here is connected to it. Run: pool close {record.name} {via}")
    if record.is_open and record.is_here:
        with observe(record) as control:
            if leftover := control.close(reason):
                raise PoolError(leftover)
            if record.is_mirror and control.head.is_silent:
                host = record.options["via"]
                raise PoolError(
                    f"{host} cannot be reached, so the pool may still be open. When it can, run: "
                    f"pool close {record.name} --via {host}"
                )
    elif record.is_open and record.options["scheduler"] == "local":
        raise PoolError(f"The pool {record.name} runs on {record.host}. Close it there.")
    if not (record := read_record(record.name)).closed or record.leftover:
        end_without_head(record.name, reason)
