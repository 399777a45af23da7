"""Asking the scheduler about one job, without holding up the head."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Iterable
from textwrap import indent

from pool._common.errors import PoolError, SchedulerError
from pool._common.logs import tail
from pool._protocol.control import Ending, JobInfo
from pool._schedulers import JobRequest, JobStatus, get_scheduler
from pool._schedulers.pace import SLOWEST_SECONDS, Pace

logger = logging.getLogger(__name__)
_SLOWEST_WHILE_STARTING_SECONDS = 15.0


class JobWatch:
    """Follows the job's status, and calls `on_change` when it differs."""

    def __init__(
        self, number: int, request: JobRequest, ranks: Iterable[int], on_change: Callable[[], None]
    ) -> None:
        self.number = number
        self.request = request
        self.ranks = list(ranks)  # that it is to start, or has started
        self.scheduler = get_scheduler(request.options.scheduler)
        self.id: str | None = None
        self.status = JobStatus("queued")
        self.ends: float | None = None  # by this host's clock
        self.length = 0.0  # in seconds, if it has an end
        self.is_standby = False  # its ranks are still another job's
        self.is_open = False  # its workers have started
        self.has_nodes = False
        self.failure: Ending | None = None  # why its workers cannot start
        self._on_change = on_change

    @property
    def title(self) -> str:
        return f"{self.scheduler.title} job {self.id}"

    @property
    def info(self) -> JobInfo:
        # Another package's scheduler may be loose with types, and clients check them.
        job_id, reason = None if self.id is None else str(self.id), str(self.status.reason or "")
        return JobInfo(job_id, self.title, self.status.state, reason, self.ends)

    def fail(self, reason: str, error: str = "StartError") -> None:
        self.failure = self.failure or Ending(reason, error)
        self._on_change()

    def fail_start(self, what: str) -> None:
        """Fail, with its log and what the doctor makes of that."""
        from pool._doctor.environment import explain_start

        log = tail(self.request.log, 15)
        evidence = f"Its log ends:\n{indent(log, '    ')}" if log else "It wrote no log."
        cause = explain_start(f"{what}\n{log}", self.request.python)
        self.fail(f"{self.title} {what.rstrip('.')}. {evidence}\n{cause}".rstrip())

    async def refresh(self) -> JobStatus:
        if self.id is None:
            return self.status
        try:
            status = await asyncio.to_thread(self.scheduler.status, self.request, self.id)
        except Exception as error:  # no answer, however odd, is worth the workers' data
            _log(error)
            if self.status.state != "queued":
                return self.status
            status = JobStatus("queued", f"the scheduler does not answer: {error}")
        if self.status.state != "ended" and status != self.status:
            logger.info("%s is %s. %s", self.title, status.state, status.reason)
            self.status = status
            if status.state == "running" and status.seconds_left is not None:
                self.ends = time.time() + status.seconds_left
                self.length = max(self.length, status.seconds_left)
            self._on_change()
        return self.status

    async def poll(self) -> None:
        """Follow the job to its end. Once it is open, supervisors bring news sooner."""
        pace = Pace(self.request.options.poll)
        while self.status.state != "ended":
            before, was_open = self.status.state, self.is_open
            state = (await self.refresh()).state
            if not self.scheduler.remote:
                await asyncio.sleep(2 if self.is_open else 0.1)
            elif was_open:
                pace.note_answer(changed=False)
                await asyncio.sleep(pace.seconds_left)
            else:
                slowest = _SLOWEST_WHILE_STARTING_SECONDS if state == "running" else SLOWEST_SECONDS
                pace.note_answer(changed=state != before, slowest=slowest)
                await self._await_turn(pace)

    async def _await_turn(self, pace: Pace) -> None:
        # A job that opens while it is known as queued must learn its time limit at once.
        while not (self.is_open and self.status.is_waiting):
            if not self.is_open:
                await asyncio.to_thread(pace.look_at, self.request.folder)
            if not (left := pace.seconds_left):
                return
            await asyncio.sleep(min(left, 1.0 if left > 10 else 0.1))

    async def await_end(self, seconds: float) -> bool:
        delay, growth = (0.1, 1.5) if self.scheduler.remote else (0.01, 1.0)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while (await self.refresh()).state != "ended":
                    await asyncio.sleep(delay)
                    delay *= growth
        return self.status.state == "ended"

    async def cancel(self) -> None:
        if self.id is not None:
            try:
                await asyncio.to_thread(self.scheduler.cancel, self.request, self.id)
            except PoolError:
                raise
            except Exception as error:  # the head must still finish closing
                _log(error)
                raise SchedulerError(f"{type(error).__name__}: {error}") from error
            await self.await_end(5)


def _log(error: Exception) -> None:
    logger.warning("%s", error, exc_info=None if isinstance(error, PoolError) else error)
