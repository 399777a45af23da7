"""The parent of a node's workers.

It is split off from the supervisor once everything is imported and before any thread, ZeroMQ
socket or CUDA call exists, and it stays that way. So a replacement forked after a day is as clean
as the first worker. Being the parent, it learns each exit status at once, and its signals cannot
hit a reused pid.
"""

import contextlib
import ctypes
import gc
import os
import select
import shutil
import signal
import socket
import sys
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import NoReturn

from pool._node.worker_process import USERS_SIGNALS, Status, WorkerProcess
from pool._worker import main
from pool._worker.pipes import BLOCK_ID, EventReader, WorkerEnds, write_settings

_PR_SET_PDEATHSIG = 1
_GRACE_SECONDS = 1  # for workers whose supervisor has gone without dismissing them


class ParentLink:
    """The supervisor's end of its line to a `Parent`."""

    def __init__(self, link: socket.socket) -> None:
        self._socket = link
        self._connection = Connection(os.dup(link.fileno()))

    def fileno(self) -> int:
        return self._connection.fileno()

    def fork(self, serial: int, ends: WorkerEnds) -> None:
        self._connection.send((serial, None))
        socket.send_fds(self._socket, [b"x"], ends)

    def signal(self, serial: int, number: int) -> None:
        with contextlib.suppress(OSError):  # its death is noticed by `statuses`
            self._connection.send((serial, number))

    def statuses(self) -> Iterator[tuple[int, Status]]:
        """What has become of the workers. Raises EOFError if the forker died."""
        while self._connection.poll():
            yield self._connection.recv()

    def close(self) -> None:
        self._connection.close()
        self._socket.close()


class Forker(ParentLink):
    """Splits off the forker process."""

    def __init__(self, folder: str) -> None:
        link, far_end = socket.socketpair()
        self._pid = os.fork()
        if self._pid == 0:
            link.close()
            try:
                Parent(far_end).serve()
            finally:
                shutil.rmtree(folder, ignore_errors=True)
                os._exit(0)
        far_end.close()
        super().__init__(link)

    def start(self, serial: int, settings: main.Settings) -> WorkerProcess:
        child = ForkedChild(serial, settings)
        child.fork_from(self)
        return child

    def close(self) -> None:
        super().close()
        os.waitpid(self._pid, 0)


class ForkedChild(WorkerProcess):
    """A worker that the forker makes.

    It has its pipes from the start, and a process after `fork_from`.
    """

    def __init__(self, serial: int, settings: main.Settings) -> None:
        super().__init__(serial, settings)
        self._settings = settings
        self._parent: ParentLink | None = None
        (stdout, far_stdout), (stderr, far_stderr) = os.pipe(), os.pipe()
        far_orders, self._orders = os.pipe()
        self.readers = {stdout: EventReader("stdout"), stderr: EventReader("stderr")}
        self._far_ends = [far_stdout, far_stderr, far_orders]
        for fd in self.readers:
            os.set_blocking(fd, False)

    def fork_from(self, parent: ParentLink) -> None:
        ends = [*self._far_ends, self._far_line.fileno(), self._dumps.fileno()]
        parent.fork(self.serial, WorkerEnds._make(ends))
        self._parent = parent
        self._far_line.close()
        while self._far_ends:
            os.close(self._far_ends.pop())
        write_settings(self._orders, self._settings)
        os.set_blocking(self._orders, False)

    def signal(self, number: int) -> None:
        if self._parent is not None:
            self._parent.signal(self.serial, number)

    def _receive(self, fd: int) -> bytes:
        return os.read(fd, 2**16)

    def abandon(self, block: int) -> None:
        if self._parent is None:
            return
        with contextlib.suppress(OSError):
            os.write(self._orders, BLOCK_ID.pack(block))
        if self.is_ready:
            self.signal(signal.SIGINT)

    def kill(self) -> None:
        self.signal(signal.SIGKILL)

    def ask_for_stack(self) -> None:
        """Have the worker write its stack.

        faulthandler answers from a signal handler written in C, so it needs no GIL.
        """
        super().ask_for_stack()
        self.signal(main.STACK_SIGNAL)

    def close(self) -> None:
        super().close()
        for fd in (*self.readers, self._orders, *self._far_ends):
            os.close(fd)


class Parent:
    """Forks workers, signals them and reaps them, until its link closes."""

    def __init__(self, link: socket.socket) -> None:
        self._socket = link
        self._connection = Connection(os.dup(link.fileno()))
        self._serials: dict[int, int] = {}  # by pid
        self._woken, self._wake = os.pipe()

    def serve(self) -> None:
        gc.freeze()  # else the collector's bookkeeping would copy every shared page
        os.set_blocking(self._wake, False)
        signal.set_wakeup_fd(self._wake)
        # Workers inherit the handlers of the users' signals, until a block sets its own.
        for number in (
            signal.SIGCHLD,
            signal.SIGTERM,
            signal.SIGINT,
            signal.SIGHUP,
            *USERS_SIGNALS,
        ):
            signal.signal(number, lambda *_: None)
        with contextlib.suppress(EOFError, OSError):
            while True:
                readable, _, _ = select.select([self._socket.fileno(), self._woken], [], [])
                if self._woken in readable:
                    os.read(self._woken, 4096)
                for change in self._reap():
                    self._connection.send(change)
                if self._socket.fileno() in readable:
                    self._obey(*self._connection.recv())
        self._end_all()

    def _obey(self, serial: int, number: int | None) -> None:
        if number is not None:
            for pid in [pid for pid, known in self._serials.items() if known == serial]:
                _signal(-pid if number == signal.SIGKILL else pid, number)
            return
        ends = WorkerEnds(*socket.recv_fds(self._socket, 1, len(WorkerEnds._fields))[1])
        if (pid := os.fork()) == 0:
            self._become_worker(ends)
        with contextlib.suppress(OSError):
            os.setpgid(pid, pid)
        self._serials[pid] = serial
        for fd in ends:
            os.close(fd)

    def _become_worker(self, ends: WorkerEnds) -> NoReturn:
        try:
            os.setpgid(0, 0)  # so that its end reaches its subprocesses too
            signal.set_wakeup_fd(-1)
            for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP):
                signal.signal(number, signal.SIG_DFL)
            if sys.platform == "linux":
                ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            self._connection.close()
            self._socket.close()
            os.close(self._woken)
            os.close(self._wake)
            if not _fork_is_safe():
                for fd in ends:
                    os.set_inheritable(fd, True)
                command = [sys.executable, "-P", "-m", main.__name__, *map(str, ends)]
                os.execv(sys.executable, command)
            main.main(ends)
        finally:
            os._exit(1)

    def _reap(self) -> Iterator[tuple[int, Status]]:
        while self._serials:
            pid, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
            if pid == 0:
                return
            serial = self._serials[pid]
            if os.WIFEXITED(status) or os.WIFSIGNALED(status):
                del self._serials[pid]
                _signal(-pid, signal.SIGKILL)
                yield serial, os.waitstatus_to_exitcode(status)
            else:
                yield serial, "stopped" if os.WIFSTOPPED(status) else "continued"

    def _end_all(self) -> None:
        # Idle workers see their orders pipe close and leave by themselves.
        deadline = time.monotonic() + _GRACE_SECONDS
        while self._serials and time.monotonic() < deadline + 2:
            if time.monotonic() > deadline:
                for pid in self._serials:
                    _signal(-pid, signal.SIGKILL)
            if not list(self._reap()):
                time.sleep(0.005)


def _signal(target: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(target, number)


def _fork_is_safe() -> bool:
    return sys.platform == "linux" and os.environ.get("POOL_START_METHOD") != "spawn"
