"""A worker's standard streams and its rich output."""

import builtins
import contextlib
import ctypes
import json
import os
import sys
import threading
from typing import Any, NoReturn

from IPython.core.displaypub import DisplayPublisher
from jupyter_client.jsonutil import json_default

from pool._common.errors import PoolError
from pool._worker.interrupts import Interrupts
from pool._worker.pipes import WorkerEnds, write_event

_libc = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
_LINE_BUFFERED = 1
_WIDGET = "application/vnd.jupyter.widget-view+json"


def no_keyboard(*_: object, **__: object) -> NoReturn:
    raise PoolError(
        "Workers have no keyboard, so input() cannot work there: ask in the notebook, and use the "
        "answer as a variable. breakpoint() works only from Jupyter or IPython, with someone to "
        "type; PYTHONBREAKPOINT=0 skips it."
    )


def _is_closed(stream: object) -> bool:
    try:
        return bool(getattr(stream, "closed", False))
    except ValueError:  # it was detached
        return True


class WorkerOutput:
    """Writes text, displays and events into the supervisor's pipes."""

    def __init__(self, ends: WorkerEnds, interrupts: Interrupts) -> None:
        self._ends = ends
        self.interrupts = interrupts
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(ends.stdout, 1)
        os.dup2(ends.stderr, 2)
        self._open_streams()
        with contextlib.suppress(ValueError):  # not every C library exports it by this name
            _libc.setvbuf(ctypes.c_void_p.in_dll(_libc, "stdout"), None, _LINE_BUFFERED, 0)
        builtins.input = no_keyboard

    def _open_streams(self) -> None:
        style: dict[str, Any] = {"encoding": "utf-8", "errors": "backslashreplace", "buffering": 1}
        self.streams = [open(fd, "w", newline="", closefd=False, **style) for fd in (1, 2)]  # noqa: SIM115
        sys.stdout, sys.stderr = self.streams

    def flush(self) -> None:
        """Flush both streams, and replace any that the user's code has left unusable."""
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):  # it may be anything that the user put there
                stream.flush()
        if any(map(_is_closed, self.streams)):
            self._open_streams()
        if _is_closed(sys.stdout):
            sys.stdout = self.streams[0]
        if _is_closed(sys.stderr):
            sys.stderr = self.streams[1]
        for stream in self.streams:
            with contextlib.suppress(OSError):
                stream.flush()
        _libc.fflush(None)

    def announce(self, kind: str, content: object) -> None:
        self.flush()
        on_main = threading.current_thread() is threading.main_thread()
        with self.interrupts if on_main else contextlib.nullcontext():
            write_event(self._ends.stdout, kind, content)

    def mark(self) -> None:
        """Show in both pipes how far the output had come when an answer was sent."""
        for fd in (self._ends.stdout, self._ends.stderr):
            write_event(fd, "mark", None)


class Publisher(DisplayPublisher):
    """IPython's display publisher, writing to the same pipes."""

    def __init__(self, output: WorkerOutput) -> None:
        super().__init__()
        self._output = output

    def publish(
        self,
        data: dict[str, Any],
        metadata: dict[str, Any] | None = None,
        *_: object,
        transient: dict[str, Any] | None = None,
        update: bool = False,
        **__: object,
    ) -> None:
        data = {kind: content for kind, content in data.items() if kind != _WIDGET}
        display_id = (transient or {}).get("display_id")
        if data.keys() == {"text/plain"} and display_id is None:
            print(data["text/plain"])
            return
        bundle = json.dumps([data, metadata or {}], default=json_default)
        name = None if display_id is None else str(display_id)
        self._output.announce("update" if update else "display", [bundle, name])

    def clear_output(self, wait: bool = False) -> None:
        self._output.announce("clear", wait)
