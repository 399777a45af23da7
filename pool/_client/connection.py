"""A client's connection to a pool's head, kept by a thread of its own.

Only that thread touches the sockets and records what arrives. So an interrupt in the notebook,
which can strike at any instruction, never leaves half a message sent or an answer lost.
"""

import contextlib
import itertools
import math
import os
import subprocess
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable
from socket import socketpair
from typing import Any, TypeVar

import zmq

from pool._client.wakeup import Wakeup
from pool._common.errors import PoolError
from pool._common.logs import tail
from pool._common.timeouts import SILENCE_SECONDS, SILENT_TICKS, TICK_SECONDS
from pool._state.jobs import end_without_head
from pool._state.pools import PoolRecord
from pool._transport.sockets import (
    LOOPBACK,
    Keys,
    Message,
    Socket,
    connect,
    new_socket,
    pack,
    unpack,
    waiting,
    watch_disconnect,
)

T = TypeVar("T")

# A new head says nothing until it has imported ipyparallel, perhaps over a slow file system.
_FIRST_WORD_TICKS = 20 * SILENT_TICKS


class HeadConnection:
    """`state` is the head's latest account of the pool. It is replaced, never changed."""

    def __init__(
        self, record: PoolRecord, *, owns: bool, process: "subprocess.Popen[bytes] | None" = None
    ) -> None:
        self.record = record
        self.keys = Keys(*record.keys)
        self.address = LOOPBACK if record.listen == "0.0.0.0" else record.listen
        job = {"id": None, "title": "", "state": "queued", "reason": "", "ends": None}
        self.state: Message = {"state": "starting", "ending": None, "workers": {}, "job": job}
        self.greeting: Message | None = None
        self.stacks: dict[int, Any] = {}
        self.stored: dict[int, str] = {}  # by rank: why the last files were not stored, or nothing
        # Hooks, called on the I/O thread.
        self.on_output: Callable[[list[Any]], None] = lambda events: None
        self.on_queried: Callable[[Message], None] = lambda message: None
        self.on_state: list[Callable[[], None]] = []
        self.on_tick: list[Callable[[], None]] = []

        self._owns = owns
        self._process = process
        self._waiters: set[Wakeup] = set()
        self._chores: deque[Callable[[], object]] = deque()
        self._answers: dict[int, Message] = {}
        self._declared: Message = {}
        self._questions = itertools.count(1)
        self._patience = SILENT_TICKS if process is None else _FIRST_WORD_TICKS
        self._pid = os.getpid()
        # Never closed while this object lives: a finalizer may write at any time.
        self._woken, self._wake = socketpair()
        self._wake.setblocking(False)

        self._socket = new_socket(zmq.DEALER)
        self._poller = zmq.Poller()
        self._poller.register(self._woken.fileno(), zmq.POLLIN)
        self._readers: dict[Socket, Callable[[], None]] = {}
        self._timers: list[tuple[float, Callable[[], None]]] = []
        self.read(self._socket, self._from_head)
        self.read(watch_disconnect(self._socket), self._head_hung_up)
        connect(self._socket, self.keys, self.address, record.port)
        self._socket.send(pack("hello", owns=owns, pid=self._pid, ask=0))
        self._thread = threading.Thread(target=self._run, name="pool link", daemon=True)

    def __del__(self) -> None:
        self._woken.close()
        self._wake.close()

    def start(self) -> None:
        if self._process is not None:
            self.record.claim()  # a new pool cannot refuse, and its greeting takes a while
        self._thread.start()

    # For any thread

    @property
    def is_closed(self) -> bool:
        return bool(self.state["state"] == "closed")

    @property
    def is_inherited(self) -> bool:
        """True in a forked child, which has the link's data but not its thread."""
        return os.getpid() != self._pid

    def refuse_if_inherited(self) -> None:
        if self.is_inherited:
            raise PoolError("A forked process cannot use its parent's pool. Open its own.")

    def later(self, chore: Callable[[], object]) -> None:
        """Takes no lock, so a finalizer may call it."""
        if not self.is_closed and not self.is_inherited:
            self._chores.append(chore)
            with contextlib.suppress(OSError):
                self._wake.send(b".")

    def call(self, work: Callable[[], T]) -> T | None:
        """Run `work` on the I/O thread. None if the pool closed first."""
        results: list[T] = []
        errors: list[Exception] = []

        def chore() -> None:
            try:
                results.append(work())
            except Exception as error:
                errors.append(error)
            self.notify()

        self.later(chore)
        self.wait_until(lambda: results or errors)
        if errors:
            raise errors.pop()
        return results[0] if results else None

    def tell(self, kind: str, **fields: object) -> None:
        data = pack(kind, **fields)
        self.later(lambda: self._socket.send(data))

    def ask(self, kind: str, *, within: float | None = None, **fields: object) -> Message:
        """Returns when the head has acted on it. Empty if the pool closed or the time ran out."""
        question = next(self._questions)
        self.tell(kind, ask=question, **fields)
        self.wait_until(lambda: question in self._answers, within)
        return self._answers.pop(question, {})

    def declare(self, **facts: object) -> None:
        """Leave with the head, for onlookers, what only the owner knows."""

        def send_if_new() -> None:
            if self._declared != (declared := self._declared | facts):
                self._declared = declared
                self._socket.send(pack("declare", facts=declared))

        self.later(send_if_new)

    def wait_until(self, condition: Callable[[], object], seconds: float | None = None) -> bool:
        """Also returns when the pool closes."""
        deadline = time.monotonic() + (math.inf if seconds is None else seconds)
        wakeup = Wakeup()
        try:
            self._waiters.add(wakeup)
            while not (condition() or self.is_closed) and (left := deadline - time.monotonic()) > 0:
                self.refuse_if_inherited()  # or no news would ever come
                wakeup.wait(min(left, TICK_SECONDS))  # on Windows, an interrupt does not end a wait
        finally:
            self._waiters.discard(wakeup)
        return bool(condition())

    def hang_up(self, reason: str) -> None:
        self.later(lambda: self._set_closed(reason, "PoolClosedError"))
        self.join()

    def join(self) -> None:
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join()

    # For the I/O thread

    def read(self, socket: Socket, reader: Callable[[], None]) -> None:
        """Takes over `socket`, and closes it at the end."""
        self._readers[socket] = reader
        self._poller.register(socket, zmq.POLLIN)

    def after(self, seconds: float, action: Callable[[], None]) -> None:
        self._timers.append((time.monotonic() + seconds, action))

    def notify(self) -> None:
        for wakeup in self._waiters.copy():
            wakeup.ring()

    def _run(self) -> None:
        try:
            self.after(TICK_SECONDS, self._tick)
            while not self.is_closed:
                self._step()
        except Exception:
            report = f"jupyter-pool hit a bug; please report it:\n{traceback.format_exc()}"
            self._set_closed(report, "PoolError")
        finally:
            self._socket.disable_monitor()
            for socket in self._readers:
                socket.close()
            self._chores.clear()
            self._timers.clear()
            if self._owns:
                self.record.disclaim()
            if self._process is not None:
                threading.Thread(target=self._process.wait, daemon=True).start()

    def _step(self) -> None:
        delay = min(when for when, _ in self._timers) - time.monotonic()
        for source, _ in self._poller.poll(max(0, int(delay * 1000) + 1)):
            if source in self._readers:
                self._readers[source]()
            else:
                self._woken.recv(4096)
        while self._chores and not self.is_closed:
            self._chores.popleft()()
        now = time.monotonic()
        for timer in [timer for timer in self._timers if timer[0] <= now]:
            self._timers.remove(timer)
            timer[1]()

    def _from_head(self) -> None:
        # Bounded, so that a flood of output cannot keep an interrupt from being sent.
        for (data,) in itertools.islice(waiting(self._socket), 100):
            self._patience = SILENT_TICKS
            message = unpack(data)
            match message["kind"]:
                case "output":
                    self.on_output(message["events"])
                case "state":
                    self._set_state(message)
                case "stacks":
                    self.stacks = self.stacks | message["stacks"]
                    self.notify()
                case "stored":
                    self.stored = self.stored | dict.fromkeys(
                        message["ranks"], str(message["error"])
                    )
                    self.notify()
                case "queried":
                    self.on_queried(message)
                    self.notify()
                case "answer" if message["ask"] == 0:
                    if self._owns and self._process is None and not message.get("refused"):
                        self.record.claim()
                    self.greeting = message
                    self._set_state(self.state)
                case "answer":
                    self._answers[message["ask"]] = message
                    self.notify()

    def _set_state(self, state: Message) -> None:
        if not self.is_closed:
            self.state = state
            try:
                for hook in self.on_state:
                    hook()
            finally:
                self.notify()

    def _set_closed(self, reason: str, error: str) -> None:
        ending = self.state["ending"] or {"reason": reason, "error": error}
        self._set_state({**self.state, "state": "closed", "ending": ending})

    def _tick(self) -> None:
        self.after(TICK_SECONDS, self._tick)
        self._patience -= 1
        if self._patience <= 0:
            self._lose_head(f"has not answered for {SILENCE_SECONDS} s")
        elif self._process is not None and self._process.poll() is not None:
            self._head_hung_up()
        for hook in self.on_tick:
            hook()

    def _head_hung_up(self) -> None:
        while not self.is_closed and self._socket.poll(0):
            self._from_head()
        self._lose_head("is gone")

    def _lose_head(self, how: str) -> None:
        if self.is_closed:
            return
        reason = f"the pool's controller (process {self.record.pid}) {how}"
        if log := tail(self.record.folder / "head.log", 8):
            reason += f". Its log ends:\n{log}"
        if self._owns:
            try:
                end_without_head(self.record.name)
            except (PoolError, OSError) as error:
                reason += f". Its job may still be there: {error}"
        self._set_closed(
            reason, "WorkerLostError" if self.state["state"] == "open" else "StartError"
        )
