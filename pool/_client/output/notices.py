"""The pool's own words to the user."""

import sys
import threading
from typing import Any

from pool._common.ipython_internals import running_shell


def in_notebook() -> bool:
    """Whether what is displayed now can be updated later."""
    on_main = threading.current_thread() is threading.main_thread()
    return on_main and hasattr(running_shell(), "kernel")


def say(text: str, *, error: bool = False) -> None:
    """Print a notice at once."""
    print(text, file=sys.stderr if error else sys.stdout, flush=True)


class LiveDisplay:
    """A place in a notebook's output that is rewritten, and shows nothing in the end."""

    def __init__(self) -> None:
        self._handle: Any = None
        self._shown: object = None

    def show(self, data: dict[str, Any], metadata: dict[str, Any] | None = None) -> None:
        from IPython.display import display

        if data == self._shown:
            return
        self._shown = data
        if self._handle is None:
            self._handle = display(data, metadata=metadata, raw=True, display_id=True)
        else:
            self._handle.update(data, metadata=metadata, raw=True)

    def erase(self) -> None:
        if self._handle is not None:
            # An output cannot be taken back, and nbconvert warns of one that has no type at all.
            self._handle.update({"text/plain": ""}, raw=True)
            self._handle = self._shown = None


class LiveLine:
    """A state that changes. A console gets a line for each change."""

    def __init__(self) -> None:
        self._display = LiveDisplay() if in_notebook() else None
        self._text = ""

    def show(self, text: str, clock: str) -> None:
        if self._display is not None:
            self._display.show({"text/plain": f"{text} ({clock})"})
        elif text != self._text:
            say(text)
        self._text = text

    def erase(self) -> None:
        if self._display is not None:
            self._display.erase()
