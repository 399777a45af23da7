"""What every scheduler provides.

A job runs one supervisor on each of its nodes. Scheduler objects hold no state that another
process would need: a job's id and its request are enough to ask about it or to cancel it.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

from pool._config.options import Options


@dataclass(frozen=True)
class JobRequest:
    name: str
    options: Options
    folder: Path  # the pool's private folder
    cwd: Path
    python: str
    arguments: tuple[str, ...]  # what follows `python` on the supervisor's command line

    @property
    def log(self) -> Path:
        """Where the job's stdout and stderr go."""
        return self.folder / "job.log"


@dataclass(frozen=True)
class JobStatus:
    state: Literal["queued", "held", "running", "suspended", "ended"]
    reason: str = ""  # why it waits or why it ended, in words for a user
    hopeless: bool = False  # accepted, but it can never start as requested
    seconds_left: float | None = None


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
    name: ClassVar[str]
    title: ClassVar[str]  # as in "Slurm job 17"
    remote: ClassVar[bool] = True  # whether workers may run on other hosts

    def is_present(self) -> bool:
        """Whether this machine submits to it, so that `cluster` should choose it."""
        return False

    @abstractmethod
    def plan(self, options: Options) -> Plan:
        """Settle the size. Raises ConfigError for an option that cannot be honoured."""

    @abstractmethod
    def script(self, request: JobRequest) -> str:
        """The job script. Raises ConfigError for an option that cannot be honoured."""

    @abstractmethod
    def submit(self, request: JobRequest) -> str:
        """Start or queue the job and return its id. Raises SchedulerError if it is refused."""

    @abstractmethod
    def status(self, request: JobRequest, job_id: str) -> JobStatus:
        """Raises SchedulerError only when the scheduler cannot be asked."""

    @abstractmethod
    def cancel(self, request: JobRequest, job_id: str) -> None:
        """End the job. Safe to repeat, and on a job that has ended."""

    @abstractmethod
    def placement(self, options: Options) -> Placement:
        """Called by a supervisor, on its node, inside the job."""
