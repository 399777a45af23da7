"""One worker process, as its supervisor sees it."""

import contextlib
import socket
import sys
import tempfile
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from signal import SIGINT, Signals
from typing import Any, Literal, Protocol, TypeAlias

import psutil

from pool._protocol.messages import work_id
from pool._protocol.work import FIRST_TASK_ID
from pool._transport.line import Line
from pool._worker.main import Settings
from pool._worker.pipes import LEAVE, EventReader

# An exit code, which is negative for a signal, or news of a process that still exists.
Status: TypeAlias = int | Literal["stopped", "continued"]
Event: TypeAlias = tuple[int, str, Any]  # the rank, the kind and the content

_STOP_SECONDS = 0.2
# Those that a user may ask a scheduler for, as a warning.
USERS_SIGNALS = [number for number in Signals if number.name in ("SIGUSR1", "SIGUSR2")]


class WorkerProcess(ABC):
    """Reads from one worker, and signals it.

    `readers` has the descriptors to poll for its stdout and stderr.
    """

    readers: dict[int, EventReader]

    def __init__(self, serial: int, settings: Settings) -> None:
        self.serial = serial
        self.rank = settings.rank
        self.is_ready = False
        self.pid, self.identity = 0, ""  # known once it is ready
        own_end, self._far_line = socket.socketpair()
        own_end.setblocking(False)
        self.line = Line(own_end)
        self._given: deque[tuple[int, float]] = deque(maxlen=8)  # the latest work, and when
        self.blocks: deque[bytes] = deque(maxlen=16)  # the latest requests, for their cells' text
        self._stopping: tuple[float, float] | None = None  # when it was told to, and given the work
        self.is_interrupted = False  # and has not answered since
        self.last_words = ""  # the end of what it printed while starting
        self.stopped_at: float | None = None
        self.reported_stopped = False
        self._dumps = tempfile.TemporaryFile("a+b", buffering=0, dir=settings.folder)  # noqa: SIM115

    @property
    def descriptors(self) -> list[int]:
        """All that there is to `read`."""
        return [*self.readers, self.line.fileno()]

    def read(self, fd: int) -> list[Event] | None:
        """The events waiting in a pipe or the line, or None once nobody can write to it."""
        if fd in self.readers:
            return self._read_pipe(fd)
        if not (answers := self.line.receive()):
            return None if answers is None else []
        self._stopping, self.is_interrupted = None, False
        return [*self._catch_up(len(answers)), *((self.rank, "answer", a) for a in answers)]

    def give(self, request: bytes) -> bool:
        """Send a request. False if some of it must wait until the line has room."""
        if work := work_id(request):
            self._given.append((work, time.time()))
            if work < FIRST_TASK_ID:
                self.blocks.append(request)
        return self.line.send(request)

    def stop(self, work: int) -> None:
        """Interrupt it, if it runs this task, this block or an earlier block."""
        if (given := dict(self._given).get(work)) and sys.platform != "win32":
            self._stopping, self.is_interrupted = (time.time(), given), True
        self.abandon(work)

    def dismiss(self) -> None:
        """Have it leave: its work is interrupted, unless it is cleaning up already."""
        if not self.is_interrupted:
            self.abandon(LEAVE)
        with contextlib.suppress(OSError):
            self.line.socket.shutdown(socket.SHUT_WR)

    def signal(self, number: int) -> None:  # noqa: B027
        """Pass on a signal, where there are such."""

    def interrupt_commands(self) -> None:
        """If it is slow to stop, interrupt the processes that this work has started.

        It may be waiting for one, as `os.system` does. Older ones, such as a server or a data
        loader's, are left alone.
        """
        if self._stopping is None or time.time() < self._stopping[0] + _STOP_SECONDS:
            return
        (_, given), self._stopping = self._stopping, None
        with contextlib.suppress(psutil.Error):
            # A start time counts from the boot's, which is known only to the second.
            drift = time.time() - time.monotonic() - psutil.boot_time()
            for child in psutil.Process(self.pid).children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    if child.create_time() + (drift if 0 <= drift < 2 else 0) > given - 0.02:
                        child.send_signal(SIGINT)

    def _catch_up(self, answers: int) -> list[Event]:
        """What it printed before those answers. One read empties a pipe."""
        return [event for fd in self.readers for event in self._read_pipe(fd) or ()]

    def _read_pipe(self, fd: int) -> list[Event] | None:
        try:
            data = self._receive(fd)
        except BlockingIOError:
            return []
        return [(self.rank, *event) for event in self.readers[fd].feed(data)] if data else None

    def dump(self) -> str:
        """What faulthandler has written: a crash, or the stack that was asked for."""
        self._dumps.seek(0)
        return (self._dumps.read() or b"").decode(errors="replace")

    def ask_for_stack(self) -> None:
        self._dumps.truncate(0)
        self._dumps.seek(0)

    def close(self) -> None:
        for own in (self._dumps, self.line.socket, self._far_line):
            own.close()

    @abstractmethod
    def _receive(self, fd: int) -> bytes: ...

    @abstractmethod
    def abandon(self, block: int) -> None:
        """Send it that id, and the signal to look at it."""

    @abstractmethod
    def kill(self) -> None:
        """Kill it, with whatever it has started."""


class WorkerStarter(Protocol):
    """Starts a node's workers, each known by a serial number, and learns what becomes of them."""

    def start(self, serial: int, settings: Settings) -> WorkerProcess: ...

    def fileno(self) -> int:
        """A descriptor that is readable when there are statuses."""

    def statuses(self) -> Iterator[tuple[int, Status]]: ...

    def close(self) -> None:
        """End every worker, and wait until it is gone."""
