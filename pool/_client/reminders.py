"""What an open pool does by the clock: say that it is in use, and warn of its time limit."""

import contextlib
import time
from collections.abc import Callable

from pool._client.connection import HeadConnection
from pool._client.output import say
from pool._client.reports import time_left


class Reminders:
    def __init__(self, head: HeadConnection) -> None:
        # Each says whether some part of the pool has worked since it was last asked.
        self.signs_of_use: list[Callable[[], bool]] = []
        self._head = head
        self._warn_at: float | None = None
        self._warned = False
        self._repeat = False
        head.on_tick.append(self._tick)

    def _tick(self) -> None:
        if [sign for sign in self.signs_of_use if sign()]:
            self._head.tell("busy")
        ends = self._head.state["job"]["ends"]
        if ends is None or self._head.state["state"] != "open":
            return
        if self._warn_at is None:
            self._warn_at = min(600, max(45, (ends - time.time()) / 10))
        if not self._warned and ends - time.time() < self._warn_at:
            self._warned = self._repeat = True
            with contextlib.suppress(OSError, ValueError):
                self._warn()

    def before_block(self) -> None:
        """The first warning may have landed under a cell that nobody was looking at."""
        if self._repeat and not self._head.is_closed:
            self._repeat = False
            self._warn()

    def _warn(self) -> None:
        state = self._head.state
        say(
            f"{state['job']['title']} reaches its time limit in {time_left(state)}, and the "
            "workers' data goes with it. Gather or save what you need.",
            error=True,
        )
