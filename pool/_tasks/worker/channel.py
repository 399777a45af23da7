"""A worker's line to the notebook, for tasks and queues.

A thread of its own listens, since the main thread may be deep in a task when it is cancelled.
"""

import contextlib
import os
import queue
import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

from pool._common.errors import PoolError
from pool._tasks.protocol import Cancel, ClientAddress, EndLoop, LoopEnded, Share
from pool._transport.addresses import Peer, knock
from pool._transport.mailbox import Mailbox, Payload
from pool._transport.shared_memory import memory_domain
from pool._worker import state

T = TypeVar("T")

# SIGINT is for blocks, so it is used only on Windows, where no other signal ends a sleep.
if hasattr(signal, "SIGRTMIN"):
    _CANCEL_SIGNAL = signal.SIGRTMIN + 6
else:
    _CANCEL_SIGNAL = getattr(signal, "SIGWINCH", signal.SIGINT)
_PATIENCE_SECONDS = 1.0
_channels: dict[ClientAddress, "TaskChannel"] = {}
_opening = threading.Lock()


class NotebookGone(BaseException):
    """The notebook's kernel has ended or detached, and the pool was kept."""


class TaskChannel:
    """Sends the notebook a worker's claims and results, and takes its cancellations."""

    def __init__(self, home: ClientAddress) -> None:
        settings = state.worker.settings
        self.home = home
        self.position: int | None = None  # of the running iteration, within its chunk
        self.task = 0
        # By loop: what its tasks share, as it arrived and as it is once loaded.
        self.shares: dict[int, tuple[Share, Payload]] = {}
        self.loaded: dict[int, Any] = {}
        self._notebook = home.peer._replace(address=settings.head_address)
        own = Peer(settings.host, settings.address, 0, memory_domain(settings.host))
        self._mailbox = Mailbox(settings.keys, own, settings.address)
        self.peer = self._mailbox.peer
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._answers: queue.SimpleQueue[tuple[Any, Payload]] = queue.SimpleQueue()
        self._cancelled: int | None = None
        threading.Thread(target=self._listen, name="pool tasks", daemon=True).start()

    @property
    def is_inherited(self) -> bool:
        return os.getpid() != self._pid

    def send(self, label: object, payload: Payload | None = None) -> None:
        """Send a message, from any thread. A cancellation waits until it is whole."""
        if self.is_inherited:
            raise PoolError("A process forked from a worker cannot use a queue. Return the value.")
        # The pool's own interrupts, in a block, are held back in the same way.
        on_main = threading.current_thread() is threading.main_thread()
        with state.worker.output.interrupts if on_main else contextlib.nullcontext(), self._lock:
            self._mailbox.send([self._notebook], label, payload or [])

    def ask(self, label: object) -> tuple[Any, Payload]:
        self.send(label)
        while True:
            with contextlib.suppress(queue.Empty):
                return self._answers.get(timeout=_PATIENCE_SECONDS)
            try:
                knock(self._notebook.address, self._notebook.port, 10)
            except OSError as error:
                raise NotebookGone from error

    def _listen(self) -> None:
        while True:
            self._mailbox.socket.poll()
            with self._lock:
                messages = list(self._mailbox.receive())
            for label, payload in messages:
                self._hear(label, payload)

    def _hear(self, label: Any, payload: Payload) -> None:
        match label:
            case Share(loop):
                self.shares[loop] = label, payload
            case Cancel(task):
                self._cancelled = task
                if task == self.task:  # otherwise it is over, or will look before it starts
                    _signal_main_thread()
            case EndLoop(loop):
                self.shares.pop(loop, None)
                loaded = self.loaded.pop(loop, None)
                changed = [] if loaded is None else loaded.value.changed()
                state.worker.output.end_block(-loop)
                self.send(LoopEnded(loop, state.worker.settings.rank, changed))
            case _:
                self._answers.put((label, payload))

    def accept_cancellation(self) -> None:
        """Get ready to be cancelled. Call on the main thread, before claiming a task."""
        signal.signal(_CANCEL_SIGNAL, self._signalled)

    def raise_if_cancelled(self) -> None:
        if self._cancelled == self.task and threading.current_thread() is threading.main_thread():
            raise KeyboardInterrupt

    def exposed(self, work: Callable[[], T]) -> T:
        """Run the work. A cancellation is raised beneath this call only."""
        self.raise_if_cancelled()
        return work()

    def _signalled(self, _: int, frame: FrameType | None) -> None:
        sheltered = (TaskChannel.send.__code__, TaskChannel.ask.__code__)
        while frame is not None and frame.f_code not in sheltered:
            if frame.f_code is TaskChannel.exposed.__code__:
                self.raise_if_cancelled()
            frame = frame.f_back


def _signal_main_thread() -> None:
    if hasattr(signal, "pthread_kill"):
        signal.pthread_kill(threading.main_thread().ident or 0, _CANCEL_SIGNAL)
    else:
        signal.raise_signal(_CANCEL_SIGNAL)


def channel_to(home: ClientAddress) -> TaskChannel:
    with _opening:
        if home not in _channels:
            for channel in _channels.values():  # an earlier owner's loops are over
                channel.shares.clear()
                channel.loaded.clear()
            _channels[home] = TaskChannel(home)
        return _channels[home]
