"""One bar for a loop. It appears if the loop takes a while, and leaves nothing behind."""

import sys
import threading
import time
from datetime import timedelta

from pool._client.output.notices import LiveDisplay, in_notebook

_AFTER_SECONDS = 0.5
_EVERY_SECONDS = 0.2
_WIDTH = 20


class ProgressBar:
    """Shows how many of a loop's iterations are done."""

    def __init__(self, count: int, *, shown: bool) -> None:
        self._count = count
        self._display = LiveDisplay() if shown and in_notebook() else None
        on_main = threading.current_thread() is threading.main_thread()
        self._on_terminal = shown and on_main and self._display is None and sys.stderr.isatty()
        self._began = time.monotonic()
        self._due = self._began + _AFTER_SECONDS
        self._is_drawn = False

    def show(self, done: int, note: str = "") -> None:
        if (now := time.monotonic()) < self._due:
            return
        self._due, elapsed = now + _EVERY_SECONDS, now - self._began
        text = f"{done:,} of {self._count:,} iterations, {_clock(elapsed)}"
        if note:
            text += f". {note}"
        elif done:
            text += f", about {_clock(elapsed * (self._count - done) / done)} to go"
        filled = _WIDTH * done // self._count
        plain = f"[{'#' * filled}{'.' * (_WIDTH - filled)}] {text}"
        if self._display is not None:
            style = "vertical-align: middle; margin-right: 6px"
            html = (
                f'<progress value="{done}" max="{self._count}" style="{style}"></progress> {text}'
            )
            self._display.show({"text/plain": plain, "text/html": html})
        elif self._on_terminal:
            print(f"\x1b[K{plain}\r", end="", file=sys.stderr, flush=True)
            self._is_drawn = True

    def erase(self) -> None:
        if self._display is not None:
            self._display.erase()
        elif self._is_drawn:
            print("\x1b[K", end="", file=sys.stderr, flush=True)
            self._is_drawn = False


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds))).removeprefix("0:")
