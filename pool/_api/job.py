"""`Job`, which is `p.job`."""

from pool._client.control import Control
from pool._common.errors import PoolClosedError
from pool._protocol.control import JobInfo
from pool._schedulers import Priorities


class Job:
    """The scheduler's job behind a pool. Of a pool that was resized or renewed, the newest."""

    __module__ = "pool"

    def __init__(self, control: Control) -> None:
        self._control = control

    def _info(self) -> JobInfo:
        head = self._control.head
        head.wait_until(lambda: head.status.job.id)
        return head.status.job

    def _steering(self) -> Control:
        if not self.id or self._control.head.is_closed:
            raise PoolClosedError("The pool is closed, and its job has ended. Open a new one.")
        return self._control

    @property
    def id(self) -> str:
        """The scheduler's own id, as text. For a local pool, that of its workers' supervisor."""
        return self._info().id or ""

    @property
    def state(self) -> str:
        """queued, held, running, suspended or ended."""
        return self._info().state

    @property
    def reason(self) -> str:
        """Why the job waits, or why it ended."""
        return self._info().reason

    @property
    def priority(self) -> str | int:
        """lowest, below-normal, normal, above-normal, highest, or the scheduler's own number.

        Setting it raises SchedulerError unless the scheduler really made the change.
        """
        return self.priorities().level

    @priority.setter
    def priority(self, level: str | int) -> None:
        self._steering().set_priority(level)

    def priorities(self) -> Priorities:
        """The priority that the scheduler has now, and what you may change it to."""
        return self._steering().priorities()

    def hold(self) -> None:
        """Keep the job in the queue until `release`. Refused once it has started."""
        self._steering().hold(held=True)

    def release(self) -> None:
        """Let a held job queue again."""
        self._steering().hold(held=False)

    def __repr__(self) -> str:
        return f"<{self._info().title}: {self.state}>"
