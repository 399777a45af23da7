"""All of a pool's jobs: queueing further ones, and letting go of them."""

import asyncio
import contextlib
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from pool._common.errors import ConfigError, PoolClosedError, PoolError, SchedulerError
from pool._config import Options
from pool._config.options import Size
from pool._head.jobs import JobWatch
from pool._head.lifecycle import Lifecycle
from pool._schedulers import JobRequest
from pool._state.jobs import job_request, write_ticket
from pool._state.pools import PoolRecord

logger = logging.getLogger(__name__)


class Fleet:
    """The jobs that live, oldest first. The record lists each until it has been cancelled."""

    def __init__(self, record: PoolRecord, lifecycle: Lifecycle, on_change: Callable[[], None]):
        request = job_request(record)
        assert request.options.workers is not None
        self.options = request.options
        self.first = JobWatch(0, request, range(request.options.workers.minimum), on_change)
        self.scheduler = self.first.scheduler
        self.living = [self.first]
        self._first_size = len(self.first.ranks)
        self._record = record
        self._lifecycle = lifecycle
        self._changed = on_change
        self._uncancelled = [self.first]
        self._newest = self.first
        self._submitting = asyncio.Lock()

    @property
    def newest(self) -> JobWatch:
        """The youngest that has an id. With none alive, the last that was."""
        self._newest = next((job for job in reversed(self.living) if job.id), self._newest)
        return self._newest

    def numbered(self, number: int) -> JobWatch | None:
        return next((job for job in self.living if job.number == number), None)

    async def add(self, ranks: Sequence[int], size: int, *, standby: bool = False) -> JobWatch:
        """Queue a job for those ranks of a pool of that size. Raises PoolError if it is refused."""
        async with self._submitting:
            if self._lifecycle.ending:
                raise PoolClosedError("The pool is closing.")
            number, job = len(self._record.jobs), None
            try:
                request = await asyncio.to_thread(self._prepare, number, len(ranks), size)
                # Listed first, since its nodes may join before the scheduler has answered.
                self.living.append(job := JobWatch(number, request, ranks, self._changed))
                job.is_standby = standby
                job.id = await asyncio.to_thread(self.scheduler.submit, request)
            except Exception as error:  # no refusal, however odd, is worth the workers' data
                self.living = [other for other in self.living if other is not job]
                if isinstance(error, PoolError):
                    raise
                raise SchedulerError(f"{type(error).__name__}: {error}") from error
            self._uncancelled.append(job)
            self._save()
        self._lifecycle.spawn(job.poll())
        self._changed()
        return job

    def _prepare(self, number: int, count: int, size: int) -> JobRequest:
        options, has_queue = self.options, self.scheduler.can_hold
        if count < size and not has_queue:  # so it shares the machines of the jobs before it
            if options.gpus_per_worker:
                raise ConfigError(
                    "New workers would get the same GPUs as the others, since no scheduler hands "
                    f"them out. Run %pool save FOLDER, open a pool of {size}, and restore it."
                )
            self._options_for(size)
        if count != self._first_size:
            options = self._options_for(count)
        write_ticket(self._record, number, request := job_request(self._record, number, options))
        return request

    def _options_for(self, count: int) -> Options:
        """The pool's options for so many workers, with as many on each node as at first."""
        nodes = self.options.nodes and math.ceil(self.options.nodes * count / self._first_size)
        wanted = replace(self.options, workers=Size(count, count), nodes=nodes)
        return self.scheduler.plan(wanted).options

    def release(self, job: JobWatch, after: float = 0) -> None:
        """Let go of a job, and cancel it once its workers have had so long to leave."""

        async def cancel() -> None:
            await asyncio.sleep(after)
            async with self._submitting:  # it may not have its id yet
                pass
            try:
                await job.cancel()
            except PoolError as error:  # the pool's close tries again
                logger.warning("%s could not be cancelled: %s", job.title, error)
            else:
                self._uncancelled = [other for other in self._uncancelled if other is not job]
                self._save()

        if job in self.living:
            self.living.remove(job)
            self._lifecycle.spawn(cancel())
            self._changed()

    async def cancel_all(self) -> str:
        """Returns what could not be done, if anything."""

        async def cancel(job: JobWatch) -> str:
            try:
                await job.cancel()
            except PoolError as error:
                return f"{job.title} could not be cancelled: {error}"
            return ""

        async with self._submitting:
            return "\n".join(filter(None, await asyncio.gather(*map(cancel, self._uncancelled))))

    def _save(self) -> None:
        if not self._record.closed:
            self._record.note_jobs({job.number: job.id for job in self._uncancelled if job.id})
            with contextlib.suppress(OSError):
                self._record.save()
