"""The worker's end of its orders pipe, as something that can be polled and never blocks."""

import faulthandler
import os
import signal
import socket
import sys
import threading
import time

import psutil

from pool._processes import kill_tree
from pool._worker.pipes import BLOCK_ID, WorkerEnds

# No block has this id.
SHOW_STACK = 0
_GRACE_SECONDS = 1


class Orders:
    """On Windows a thread stands in for the supervisor's signals, so it needs the GIL."""

    def __init__(self, ends: WorkerEnds) -> None:
        self._ends = ends
        self._outlet: socket.socket | None = None
        if sys.platform == "win32":
            self._outlet, inlet = socket.socketpair()
            self._outlet.setblocking(False)
            threading.Thread(target=self._relay, args=(inlet,), daemon=True).start()
        else:
            os.set_blocking(ends.orders, False)

    def fileno(self) -> int:
        return self._outlet.fileno() if self._outlet else self._ends.orders

    def read(self) -> bytes:
        """Empty at the end. Raises BlockingIOError if nothing has come."""
        size = 512 * BLOCK_ID.size
        return self._outlet.recv(size) if self._outlet else os.read(self._ends.orders, size)

    def _relay(self, inlet: socket.socket) -> None:
        with inlet:
            while order := os.read(self._ends.orders, BLOCK_ID.size):
                if order == BLOCK_ID.pack(SHOW_STACK):
                    faulthandler.dump_traceback(self._ends.dumps)
                else:
                    inlet.sendall(order)
                    signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
        time.sleep(_GRACE_SECONDS)
        kill_tree(psutil.Process())
