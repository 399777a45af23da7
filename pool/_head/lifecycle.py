"""What all parts of the head share: whether the pool is open, in use, or ending."""

import asyncio
import logging
import signal
import sys
import time
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

from pool._protocol.control import Ending

logger = logging.getLogger(__name__)


class Lifecycle:
    """The pool's phase, and why it ends.

    Takes over the running event loop's signals and errors: either one ends the pool.
    """

    def __init__(self, log: Path) -> None:
        self.is_open = False
        self.ending: Ending | None = None
        self.ended = asyncio.Event()
        self._log = log
        self._last_use = time.monotonic()
        self._tasks: set[asyncio.Task[object]] = set()
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(self._crashed)
        if sys.platform != "win32":
            for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
                loop.add_signal_handler(number, self.end, f"its head process got {number.name}")

    @property
    def idle_seconds(self) -> float:
        return time.monotonic() - self._last_use

    def note_use(self) -> None:
        self._last_use = time.monotonic()

    def end(self, reason: str, error: str = "PoolClosedError") -> None:
        """End the pool. The first reason stands, and `error` names what its owner then raises."""
        if self.ending is None:
            logger.info("The pool ends: %s", reason)
            self.ending = Ending(reason, error)
            self.ended.set()

    def spawn(self, work: Coroutine[Any, Any, object]) -> asyncio.Task[object]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def _finished(self, task: asyncio.Task[object]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.result()

    def _crashed(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        loop.default_exception_handler(context)
        self.end(f"its head process hit a bug; please report {self._log}")
