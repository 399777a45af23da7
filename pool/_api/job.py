"""`p.job`."""

from typing import Any

from pool._client.connection import HeadConnection
from pool._common.errors import PoolClosedError
from pool._config import read_level
from pool._schedulers import JobRequest, Priorities, Scheduler, get_scheduler
from pool._schedulers.notices import read_notices
from pool._state.jobs import job_request

_CATCH_UP_SECONDS = 15.0


class Job:
    """The scheduler's job behind a pool."""

    __module__ = "pool"

    def __init__(self, head: HeadConnection) -> None:
        self._head = head
        self._notices_given = 0

    def _new_notices(self) -> list[str]:
        """What the site has said about the job since the last call."""
        fresh = read_notices(job_request(self._head.record))[self._notices_given :]
        self._notices_given += len(fresh)
        return fresh

    def _facts(self) -> dict[str, Any]:
        self._head.wait_until(lambda: self._head.state["job"]["id"])
        facts: dict[str, Any] = self._head.state["job"]
        return facts

    @property
    def id(self) -> str:
        """The scheduler's own id. For a local pool, the supervisor's process id."""
        return str(self._facts()["id"] or "")

    @property
    def state(self) -> str:
        """queued, held, running, suspended or ended."""
        return str(self._facts()["state"])

    @property
    def reason(self) -> str:
        """Why the job waits, or why it ended."""
        return str(self._facts()["reason"])

    @property
    def priority(self) -> str | int:
        """lowest, below-normal, normal, above-normal, highest, or the scheduler's own number.

        Setting it raises SchedulerError unless the scheduler really made the change.
        """
        return self.priorities().level

    @priority.setter
    def priority(self, level: str | int) -> None:
        wanted = read_level(level)
        scheduler, request = self._scheduler()
        scheduler.set_priority(request, self.id, wanted)

    def priorities(self) -> Priorities:
        """The priority that the scheduler has now, and what you may change it to."""
        scheduler, request = self._scheduler()
        return scheduler.priorities(request, self.id)

    def hold(self) -> None:
        """Keep the job in the queue until `release`. Refused once it has started."""
        scheduler, request = self._scheduler()
        scheduler.hold(request, self.id)
        self._catch_up(held=True)

    def release(self) -> None:
        """Let a held job queue again."""
        scheduler, request = self._scheduler()
        scheduler.release(request, self.id)
        self._catch_up(held=False)

    def _scheduler(self) -> tuple[Scheduler, JobRequest]:
        if not self.id or self._head.is_closed:
            raise PoolClosedError("The pool is closed, and its job has ended. Open a new one.")
        request = job_request(self._head.record)
        return get_scheduler(request.options.scheduler), request

    def _catch_up(self, *, held: bool) -> None:
        """`state` comes from the head, which may be between two polls."""
        self._head.tell("refresh")
        self._head.wait_until(lambda: (self.state == "held") == held, _CATCH_UP_SECONDS)

    def __repr__(self) -> str:
        return f"<{self._facts()['title']}: {self.state}>"
