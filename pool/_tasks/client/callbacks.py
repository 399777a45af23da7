"""The thread on which futures finish and the user's callbacks run, in order of arrival.

The link's thread must not: it would stop answering while a callback or an unpickling took its time.
"""

import contextlib
import queue
import threading
import traceback
from collections.abc import Callable

from pool._client.output import say


class Courier:
    def __init__(self) -> None:
        self._errands: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._has_retired = False
        self._thread = threading.Thread(target=self._run, name="pool callbacks", daemon=True)
        self._thread.start()

    @property
    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    def do(self, errand: Callable[[], object]) -> None:
        with self._lock:
            if not self._has_retired:
                self._errands.put(errand)
                return
        errand()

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
            self._errands.put(None)

    def _run(self) -> None:
        while (errand := self._errands.get()) is not None:
            try:
                errand()
            except BaseException:
                with contextlib.suppress(Exception):  # the user may have closed sys.stderr
                    say(f"A callback failed:\n{traceback.format_exc(-8)}", error=True)
            del errand
