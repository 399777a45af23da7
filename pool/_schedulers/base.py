"""What every scheduler provides.

A job runs one supervisor on each of its nodes. Scheduler objects hold no state that another
process would need: a job's id and its request are enough to ask about it or to cancel it.
"""

import os
import re
import time
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar, Literal

from pool._common.errors import ConfigError, SchedulerError
from pool._config.options import Options
from pool._schedulers.priority import Priorities, Reading, Scale, explain

_READ_BACK_SECONDS = 5.0
_EVICTIONS = re.compile("time limit|make room|preempt|evicted|node failure")


@dataclass(frozen=True)
class JobRequest:
    """What a job is to run, with which options, and where its files go."""

    name: str
    options: Options
    folder: Path  # the pool's private folder
    cwd: Path
    python: str
    arguments: tuple[str, ...]  # what follows `python` on the supervisor's command line
    once: bool = False  # hold the same resources, but run the command on the first node only
    # The variables that the job inherits, if not this process's.
    environment: Mapping[str, str] | None = field(default=None, repr=False, compare=False)

    @property
    def job_name(self) -> str:
        """The job's name.

        It is unique to the pool, so that its job or steps can be found without an id.
        """
        name = re.sub(r"[^A-Za-z0-9_.-]", "_", self.name)[:40]
        return f"pool-{name}-{zlib.crc32(os.fsencode(self.folder)):08x}"

    @property
    def log(self) -> Path:
        """Where the job's stdout and stderr go."""
        return self.folder / "job.log"

    @property
    def started(self) -> Path:
        """A file that exists once all the workers have started."""
        return self.folder / "started"

    @property
    def ticket(self) -> Path:
        """The file of the pool's keys.

        Its content must never be in a command line or a job listing.
        """
        return self.folder / "ticket.json"

    def with_ticket(self, path: str) -> "JobRequest":
        """Copy the request for a node that gets the ticket as another file, or on stdin for `-`."""
        words = (path if word == str(self.ticket) else word for word in self.arguments)
        return replace(self, arguments=tuple(words))


@dataclass(frozen=True)
class JobStatus:
    """A job's state, and the reason for it."""

    state: Literal["queued", "held", "running", "suspended", "ended"]
    reason: str = ""  # why it waits or why it ended, in words for a user
    hopeless: bool = False  # accepted, but it can never start as requested
    seconds_left: float | None = None

    @property
    def is_waiting(self) -> bool:
        return self.state in ("queued", "held")

    @property
    def was_evicted(self) -> bool:
        """Whether it has ended for a reason that another job need not meet, by its words."""
        return self.state == "ended" and bool(_EVICTIONS.search(self.reason or ""))


@dataclass(frozen=True)
class Placement:
    """Where one supervisor stands in its job."""

    host: str  # the scheduler's name for this node
    node: int
    workers_per_node: tuple[int, ...]


@dataclass(frozen=True)
class Plan:
    """What will be asked for: a concrete scheduler and an exact size."""

    options: Options
    notes: list[str]  # one-line notices for the user


class Scheduler(ABC):
    """A way to start, watch and end jobs. Each backend is a subclass."""

    name: ClassVar[str]
    title: ClassVar[str]  # as in "Slurm job 17"
    remote: ClassVar[bool] = True  # whether workers may run on other hosts
    own_options: ClassVar[tuple[str, ...]] = ()  # those of checks.SPECIAL that it honours
    scale: ClassVar[Scale | None] = None  # None if it has no priorities
    can_hold: ClassVar[bool] = False

    def is_present(self) -> bool:
        """Whether this machine submits to it, so that `cluster` should choose it."""
        return False

    def check(self, options: Options) -> None:
        """Check that the scheduler answers. Raises SchedulerError if it does not."""
        raise SchedulerError(f"{self.title} has no check of its own. Open a pool to try it.")

    def credentials(self, options: Options) -> dict[str, str]:
        """Variables for the process that submits. Runs in the user's own process: it may prompt."""
        return {}

    @abstractmethod
    def plan(self, options: Options) -> Plan:
        """Settle the size. Raises ConfigError for an option that cannot be honoured."""

    def plan_once(self, options: Options) -> Plan:
        """Plan a request with `once`, which is always a job of its own."""
        raise ConfigError(
            f"{self.title} cannot run a notebook as a job. Use `pool run`, which runs it here "
            "with its workers there."
        )

    @abstractmethod
    def script(self, request: JobRequest) -> str:
        """The job script. Raises ConfigError for an option that cannot be honoured."""

    @abstractmethod
    def submit(self, request: JobRequest) -> str:
        """Start or queue the job and return its id. Raises SchedulerError if it is refused."""

    @abstractmethod
    def status(self, request: JobRequest, job_id: str) -> JobStatus:
        """Ask how the job is doing.

        Raises SchedulerError only when the scheduler cannot be asked.
        """

    @abstractmethod
    def cancel(self, request: JobRequest, job_id: str) -> None:
        """End the job. Safe to repeat, and on a job that has ended."""

    @abstractmethod
    def placement(self, options: Options) -> Placement:
        """Tell where this node stands in the job.

        Called by a supervisor, on its node, inside the job.
        """

    # Hooks for a scheduler that sets `scale` or `can_hold`. Callers use the methods after them.

    def read_priority(self, request: JobRequest, job_id: str, status: JobStatus) -> Reading:
        """Read the priority of a job that has not ended."""
        raise NotImplementedError

    def write_priority(self, request: JobRequest, job_id: str, number: int) -> None:
        raise NotImplementedError

    def write_hold(self, request: JobRequest, job_id: str, held: bool) -> None:
        """Hold a queued job, or release a held one."""
        raise NotImplementedError

    # Several schedulers report success and change nothing, so every change is read back.

    def priorities(self, request: JobRequest, job_id: str) -> Priorities:
        return explain(self._job(job_id), *self._reading(request, job_id))

    def set_priority(self, request: JobRequest, job_id: str, level: str | int) -> Priorities:
        """Change a job's priority. `level` is one of LEVELS, or the scheduler's own number."""
        job = self._job(job_id)
        scale, reading = self._reading(request, job_id)
        number = scale.number(level)
        if number != reading.number:
            before = explain(job, scale, reading)
            refusal = f"The priority cannot change to {scale.describe(number)}."
            if number not in reading.allowed:
                raise SchedulerError(f"{refusal}\n{before}")
            try:
                self.write_priority(request, job_id, number)
            except SchedulerError as error:
                raise SchedulerError(f"{refusal} {error}\n{before}") from None
            if not _soon(lambda: self._reading(request, job_id)[1].number == number):
                raise SchedulerError(
                    f"{refusal} {self.title} accepted the request but did not apply it.\n"
                    f"{self.priorities(request, job_id)}"
                )
        return self.priorities(request, job_id)

    def hold(self, request: JobRequest, job_id: str) -> None:
        """Keep a queued job from starting. Safe to repeat."""
        state = self._holdable(request, job_id).state
        if state == "queued":
            self.write_hold(request, job_id, True)
            _soon(lambda: self.status(request, job_id).state != "queued")
            state = self._holdable(request, job_id).state
        if state == "queued":
            raise SchedulerError(
                f"{self.title} accepted the hold, but job {job_id} is still queued. "
                "To keep it from starting, close the pool."
            )
        if state != "held":
            raise SchedulerError(
                f"{self._job(job_id)} has started, and only a queued job can be held without "
                "losing its workers. To give its resources back, close the pool."
            )

    def release(self, request: JobRequest, job_id: str) -> None:
        """Let a held job queue again. Does nothing to one that is not held."""
        if self._holdable(request, job_id).state != "held":
            return
        self.write_hold(request, job_id, False)
        if not _soon(lambda: self.status(request, job_id).state != "held"):
            raise SchedulerError(
                f"{self._job(job_id)} is still held: {self.status(request, job_id).reason}. "
                "Ask your cluster's support, or close the pool and open it again."
            )

    def _job(self, job_id: str) -> str:
        return f"{self.title} job {job_id}"

    def _living(self, request: JobRequest, job_id: str) -> JobStatus:
        status = self.status(request, job_id)
        if status.state == "ended":
            raise SchedulerError(
                f"{self._job(job_id)} has ended ({status.reason}). Open a new pool."
            )
        return status

    def _reading(self, request: JobRequest, job_id: str) -> tuple[Scale, Reading]:
        if self.scale is None:
            raise SchedulerError(
                "This pool has no priority: it has no job of its own that waits in a queue."
            )
        return self.scale, self.read_priority(request, job_id, self._living(request, job_id))

    def _holdable(self, request: JobRequest, job_id: str) -> JobStatus:
        if not self.can_hold:
            raise SchedulerError(
                "This pool does not wait in a queue, so it cannot be held or released. "
                "To give its resources back, close it."
            )
        return self._living(request, job_id)


def _soon(condition: Callable[[], bool]) -> bool:
    deadline, delay = time.monotonic() + _READ_BACK_SECONDS, 0.05
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(delay)
        delay = min(delay * 2, 1.0)
    return True
