"""What a running loop shows: its workers' output, merged as a block's is, and a progress bar."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from pool._client.blocks.runner import Runner
from pool._client.output.notices import LiveDisplay, in_notebook
from pool._client.output.presenters import new_output
from pool._client.workers import Printer

# Of the progress bar.
_AFTER_SECONDS = 0.5
_EVERY_SECONDS = 0.2
_WIDTH = 20


class LoopOutput:
    """Shows a loop's output, if it is the main thread's: only that has a cell to write in."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._workers = workers = runner.workers
        self._head = head = workers.head
        self._output = new_output(head.record.folder, len(head.status.workers))
        self._is_on = threading.current_thread() is threading.main_thread()

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        workers = self._workers
        if not self._is_on:
            yield
            self._runner.records.catch_up()
            return
        # A block takes the printer's place too, and gives it back to `between_blocks`.
        before = workers.between_blocks

        def become(printer: Printer) -> None:
            if workers.printer is workers.between_blocks:
                workers.printer = printer
            workers.between_blocks = printer

        try:
            self._head.call_soon(lambda: become(self))
            yield
        finally:
            self._head.call(lambda: become(before))
            self._output.finish()
            self._runner.records.catch_up()

    def refresh(self) -> None:
        self._output.refresh()
        self._runner.prompts.attend(self._output.finish)

    def printed(self, rank: int, kind: str, content: Any) -> None:
        self._output.feed(rank, kind, content)


class ProgressBar:
    """Shows how many of a loop's iterations are done.

    It appears if the loop takes a while, and leaves nothing behind.
    """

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
