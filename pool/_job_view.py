"""`p.job`."""

from typing import Any

from pool._link import Link


class Job:
    """The scheduler's job behind a pool."""

    __module__ = "pool"

    def __init__(self, link: Link) -> None:
        self._link = link

    def _facts(self) -> dict[str, Any]:
        self._link.wait_until(lambda: self._link.state["job"]["id"])
        facts: dict[str, Any] = self._link.state["job"]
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

    def __repr__(self) -> str:
        return f"<{self._facts()['title']}: {self.state}>"
