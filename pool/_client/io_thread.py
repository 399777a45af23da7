"""The one thread that touches a client's sockets, and the ways for other threads to wait for it.

An interrupt in the notebook can strike at any instruction. Since it never strikes this thread, it
leaves no message half sent and no answer lost.
"""

import contextlib
import math
import os
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from queue import Empty, SimpleQueue
from socket import socketpair
from typing import TypeVar

import zmq

from pool._common.errors import PoolError
from pool._common.timeouts import TICK_SECONDS
from pool._transport.sockets import Socket

T = TypeVar("T")


class Wakeup:
    """Wakes a thread that an interrupt may strike.

    `threading.Event` and `Condition` take their locks in Python code, so a KeyboardInterrupt can
    leave one held, and the other thread would block on it for ever. `SimpleQueue` is written in C.
    """

    def __init__(self) -> None:
        self._signals: SimpleQueue[None] = SimpleQueue()

    def set(self) -> None:
        if self._signals.empty():
            self._signals.put(None)

    def wait(self, seconds: float) -> None:
        """Wait until it is set, unless it has been since the last wait."""
        with contextlib.suppress(Empty):
            self._signals.get(timeout=max(0, seconds))


class IoThread(ABC):
    """An event loop of sockets, timers and calls from other threads. It runs until `is_closed`."""

    def __init__(self) -> None:
        self._waiters: set[Wakeup] = set()
        self._calls: deque[Callable[[], object]] = deque()
        self._may_sleep = False  # so a call must wake the thread
        self._pid = os.getpid()
        # Never closed while this object lives: a finalizer may write at any time.
        self._woken, self._wake = socketpair()
        self._wake.setblocking(False)
        self._poller = zmq.Poller()
        self._poller.register(self._woken.fileno(), zmq.POLLIN)
        self._readers: dict[Socket, Callable[[], None]] = {}
        self._timers: list[tuple[float, Callable[[], None]]] = []
        self._thread = threading.Thread(target=self._run, name="pool I/O", daemon=True)

    def __del__(self) -> None:
        self._woken.close()
        self._wake.close()

    @property
    @abstractmethod
    def is_closed(self) -> bool: ...

    @abstractmethod
    def _run(self) -> None:
        """Call `_step` until closed, and then `_release`."""

    # For any thread

    @property
    def is_inherited(self) -> bool:
        """True in a forked child, which has this object but not its thread."""
        return os.getpid() != self._pid

    @property
    def has_waiters(self) -> bool:
        return bool(self._waiters)

    def attend(self) -> None:  # noqa: B027
        """Do what only a waiting caller's thread can, such as asking the user for a code."""

    def refuse_if_inherited(self) -> None:
        if self.is_inherited:
            raise PoolError("A forked process cannot use its parent's pool. Open its own.")

    def call_soon(self, callback: Callable[[], object]) -> None:
        """Run `callback` on the I/O thread, in order. Finalizers may use it: it has no lock."""
        if not self.is_closed and not self.is_inherited:
            self._calls.append(callback)
            if self._may_sleep:
                self._may_sleep = False
                with contextlib.suppress(OSError):
                    self._wake.send(b".")

    def call(self, work: Callable[[], T]) -> T | None:
        """Run `work` on the I/O thread, and return its result. None if the pool closed first."""
        results: list[T] = []
        errors: list[Exception] = []

        def callback() -> None:
            try:
                results.append(work())
            except Exception as error:
                errors.append(error)
            self.notify()

        self.call_soon(callback)
        self.wait_until(lambda: results or errors)
        if errors:
            raise errors.pop()
        return results[0] if results else None

    def wait_until(self, condition: Callable[[], object], seconds: float | None = None) -> bool:
        """Whether `condition` has come to hold, before the time is up or the pool closes."""
        deadline = time.monotonic() + (math.inf if seconds is None else seconds)
        wakeup = Wakeup()
        try:
            self._waiters.add(wakeup)
            while not (condition() or self.is_closed) and (left := deadline - time.monotonic()) > 0:
                self.refuse_if_inherited()  # or no news would ever come
                self.attend()
                wakeup.wait(min(left, TICK_SECONDS))  # on Windows, an interrupt does not end a wait
        finally:
            self._waiters.discard(wakeup)
        return bool(condition())

    def join(self) -> None:
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join()

    # For the I/O thread

    def read(self, socket: Socket, reader: Callable[[], None]) -> None:
        """Call `reader` whenever `socket` is readable, and close it at the end."""
        self._readers[socket] = reader
        self._poller.register(socket, zmq.POLLIN)

    def call_later(self, seconds: float, callback: Callable[[], None]) -> None:
        self._timers.append((time.monotonic() + seconds, callback))

    def notify(self) -> None:
        """Have each `wait_until` look at its condition again."""
        for wakeup in self._waiters.copy():
            wakeup.set()

    def _step(self) -> None:
        delay = min(when for when, _ in self._timers) - time.monotonic()
        self._may_sleep = True
        ready = self._poller.poll(0 if self._calls else max(0, int(delay * 1000) + 1))
        self._may_sleep = False
        for source, _ in ready:
            if source in self._readers:
                self._readers[source]()
            else:
                self._woken.recv(4096)
        while self._calls and not self.is_closed:
            self._calls.popleft()()
        now = time.monotonic()
        for timer in [timer for timer in self._timers if timer[0] <= now]:
            self._timers.remove(timer)
            timer[1]()

    def _release(self) -> None:
        for socket in self._readers:
            socket.close()
        self._calls.clear()
        self._timers.clear()
