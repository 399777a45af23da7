"""Keeping the process-wide state of blocks apart from that of tasks.

Blocks must go on as they would have, whichever tasks came this way. And a task must not draw a
block's random numbers, or join its training. The switch costs more than a small task, so it is
made once for a whole run of them.
"""

import contextlib
import os
import threading

from pool._serialization.loans import end_displacements
from pool._worker import generators
from pool._worker.torch import frameworks

_lock = threading.Lock()  # Dask's tasks come on other threads
_undo: contextlib.ExitStack | None = None
in_block = False


def begin_task() -> None:
    """Put the blocks' state aside, unless one is running."""
    global _undo
    with _lock:
        if _undo is None and not in_block:
            _undo = contextlib.ExitStack()
            _undo.enter_context(generators.restored())
            _undo.enter_context(frameworks.hidden())
            generators.seed(os.urandom(32))


def end_tasks(*, for_block: bool = False) -> None:
    global _undo, in_block
    with _lock:
        undo, _undo, in_block = _undo, None, for_block
        if undo is not None:
            undo.close()
        end_displacements()
