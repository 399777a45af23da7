"""The thread on which futures finish and the user's callbacks run, in order of arrival.

The I/O thread must not: it would stop answering while a callback or an unpickling took its time.
"""

import contextlib
import queue
import threading
import traceback
from collections.abc import Callable

from pool._client.output import say


class CallbackThread:
    """Runs errands one after the other, away from the I/O thread."""

    def __init__(self) -> None:
        self._callbacks: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._has_retired = False
        self._thread = threading.Thread(target=self._run, name="pool callbacks", daemon=True)
        self._thread.start()

    @property
    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    def do(self, callback: Callable[[], object]) -> None:
        with self._lock:
            if not self._has_retired:
                self._callbacks.put(callback)
                return
        callback()

    def catch_up(self, seconds: float | None = None) -> None:
        """Wait for the errands given so far."""
        if not self.is_current:
            reached: queue.SimpleQueue[None] = queue.SimpleQueue()  # safe against interrupts
            self.do(lambda: reached.put(None))
            with contextlib.suppress(queue.Empty):
                reached.get(timeout=seconds)

    def retire(self) -> None:
        with self._lock:
            self._has_retired = True
            self._callbacks.put(None)

    def _run(self) -> None:
        while (callback := self._callbacks.get()) is not None:
            try:
                callback()
            except BaseException:
                with contextlib.suppress(Exception):  # the user may have closed sys.stderr
                    say(f"A callback failed:\n{traceback.format_exc(-8)}", error=True)
            del callback
