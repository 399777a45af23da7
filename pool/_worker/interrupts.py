"""Interrupts that hit the block or task they were meant for, and nothing else.

SIGINT only says "look at your orders", which name the work to abandon. So a late signal cannot
stop the next piece of work, and one that comes early still stops its own.
"""

import faulthandler
import os
import signal
import socket
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

import psutil

from pool._common.processes import kill_tree
from pool._common.python_internals import set_signal_handler
from pool._protocol.work import FIRST_TASK_ID
from pool._worker.pipes import BLOCK_ID, LEAVE, WorkerEnds

# No block has this id.
SHOW_STACK = 0
_GRACE_SECONDS = 1


class Orders:
    """The worker's end of its orders pipe, as something that can be polled and never blocks.

    On Windows a thread stands in for the supervisor's signals, so it needs the GIL.
    """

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
        """The orders that have come.

        Empty at the end. Raises BlockingIOError if nothing has come.
        """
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


T = TypeVar("T")


class Interrupts:
    """Raises KeyboardInterrupt in work that has been abandoned.

    As a context manager, it holds back an interrupt and raises it on leaving.
    """

    def __init__(self, orders: Orders) -> None:
        self.orders = orders
        self._abandoned = 0  # this block, and all before it
        self._cancelled: deque[int] = deque(maxlen=64)  # other work
        self._block: int | None = None
        self._shields = 0
        self.orders_ended = self.was_terminated = self._is_leaving = False
        signal.signal(signal.SIGINT, self._signalled)
        sys.unraisablehook = self._unraisable

    def leave_on_sigterm(self, leave: Callable[[], object], grace: float) -> None:
        """Have SIGTERM interrupt the work first, and end this process within `grace` seconds."""

        def terminated(number: int, frame: FrameType | None) -> None:
            if self.was_terminated:
                return
            self.was_terminated = self.orders_ended = True
            timer = threading.Timer(grace, os.kill, (os.getpid(), signal.SIGKILL))
            timer.daemon = True
            timer.start()
            if self._block is None:
                leave()
            self._signalled(number, frame)

        def restore_default() -> None:  # multiprocessing ends its forks with this signal
            if signal.getsignal(signal.SIGTERM) is terminated:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)

        if sys.platform != "win32":
            signal.signal(signal.SIGTERM, terminated)
            os.register_at_fork(after_in_child=restore_default)

    def read_orders(self) -> None:
        try:
            while data := self.orders.read():
                for (work,) in BLOCK_ID.iter_unpack(data):
                    if work == LEAVE:
                        self.orders_ended = True
                    elif work >= FIRST_TASK_ID:
                        self._cancelled.append(work)
                    else:
                        self._abandoned = max(self._abandoned, work)
            self.orders_ended = True
        except BlockingIOError:
            pass

    def abandoned(self, work: int) -> bool:
        return work <= self._abandoned or work in self._cancelled or self.orders_ended

    @property
    def work(self) -> int | None:
        """The id of the work that is running."""
        return self._block

    @property
    def due(self) -> bool:
        return self._block is not None and self.abandoned(self._block)

    def run(self, block: int, work: Callable[[], T]) -> T:
        """Run `work` under that id. Interrupts are raised beneath this call only."""
        set_signal_handler(signal.SIGINT, self._signalled)  # the last block may have replaced it
        self._block, self._shields = block, 0
        try:
            return self._exposed(work)
        finally:
            self._block = None

    def _exposed(self, work: Callable[[], T]) -> T:
        self.read_orders()
        if self.due:
            raise KeyboardInterrupt
        return work()

    def _signalled(self, _: int, frame: FrameType | None) -> None:
        self.read_orders()
        if self._is_leaving:  # its `finally` clauses must not be interrupted in turn
            return
        # Judged by the stack, since no flag can be cleared at the very moment that work ends.
        while frame is not None and self.due and not self._shields:
            if frame.f_code is Interrupts._exposed.__code__:
                self._is_leaving = self.orders_ended
                raise KeyboardInterrupt
            frame = frame.f_back

    def _unraisable(self, failure: Any) -> None:
        """Send again an interrupt that landed in a finalizer, from where it goes no further."""
        if failure.exc_type is KeyboardInterrupt:
            threading.Timer(0.01, self._signal_again).start()
        else:
            sys.__unraisablehook__(failure)

    def _signal_again(self) -> None:
        if sys.platform == "win32":
            signal.raise_signal(signal.SIGINT)
        else:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)

    def __enter__(self) -> None:
        self._shields += 1

    def __exit__(self, *_: object) -> None:
        self._shields -= 1
        if not self._shields and self.due:
            raise KeyboardInterrupt
