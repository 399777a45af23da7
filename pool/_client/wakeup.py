"""Waking a thread that an interrupt may strike at any instruction.

`threading.Event` and `Condition` take their locks in Python code, so a KeyboardInterrupt can leave
one held, and the other thread would block on it for ever. `SimpleQueue` is written in C.
"""

import contextlib
from queue import Empty, SimpleQueue


class Wakeup:
    def __init__(self) -> None:
        self._rings: SimpleQueue[None] = SimpleQueue()

    def ring(self) -> None:
        if self._rings.empty():
            self._rings.put(None)

    def wait(self, seconds: float) -> None:
        """Until it rings, or has rung since the last wait."""
        with contextlib.suppress(Empty):
            self._rings.get(timeout=max(0, seconds))
