"""Asking the scheduler about the pool's job, without holding up the head."""

import asyncio
import contextlib
import sys
import time
from collections.abc import Callable

from pool._errors import SchedulerError
from pool._schedulers import JobRequest, JobStatus, get_scheduler


class JobWatch:
    def __init__(self, request: JobRequest, on_change: Callable[[], None]) -> None:
        self.request = request
        self.scheduler = get_scheduler(request.options.scheduler)
        self.id: str | None = None
        self.status = JobStatus("queued")
        self.ends: float | None = None  # by this host's clock
        self._on_change = on_change

    @property
    def title(self) -> str:
        return f"{self.scheduler.title} job {self.id}"

    async def refresh(self) -> JobStatus:
        assert self.id is not None
        try:
            status = await asyncio.to_thread(self.scheduler.status, self.request, self.id)
        except SchedulerError as error:
            print(error, file=sys.stderr)
            if self.status.state != "queued":
                return self.status
            status = JobStatus("queued", f"the scheduler does not answer: {error}")
        if self.status.state != "ended" and status != self.status:
            self.status = status
            if status.state == "running" and status.seconds_left is not None:
                self.ends = time.time() + status.seconds_left
            self._on_change()
        return self.status

    async def poll(self, is_open: Callable[[], bool]) -> None:
        """Back off while nothing changes. Once the pool is open, supervisors bring news sooner."""
        delay = 0.1
        while self.status.state != "ended":
            before = self.status.state
            changed = (await self.refresh()).state != before
            if self.scheduler.remote:
                limit = 30 if is_open() else 2 if self.status.state == "running" else 10
                delay = 0.2 if changed else min(delay * 1.25, limit)
            await asyncio.sleep(2 if is_open() and not self.scheduler.remote else delay)

    async def await_end(self, seconds: float) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while (await self.refresh()).state != "ended":
                    await asyncio.sleep(0.2 if self.scheduler.remote else 0.01)
        return self.status.state == "ended"

    async def cancel(self) -> None:
        if self.id is not None:
            await asyncio.to_thread(self.scheduler.cancel, self.request, self.id)
            await self.await_end(5)
