"""Starting workers on Windows, which has no fork, no signals, and no way to poll a pipe.

Each worker is a new Python. Threads copy its pipes into sockets, which the supervisor can poll.
"""

import contextlib
import os
import select
import shutil
import socket
import subprocess
import sys
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator
from typing import IO

import psutil

from pool._common.processes import kill_tree
from pool._node.worker_process import Event, Status, WorkerProcess
from pool._worker import main
from pool._worker.interrupts import SHOW_STACK
from pool._worker.pipes import BLOCK_ID, EventReader, write_settings

assert sys.platform == "win32"
import msvcrt  # noqa: E402

_GRACE_SECONDS = 1


def _in_background(work: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def _copy(pipe: IO[bytes], inlet: socket.socket) -> None:
    with pipe, inlet, contextlib.suppress(OSError):
        while data := pipe.read(2**16):
            inlet.sendall(data)


class _SpawnedChild(WorkerProcess):
    """A worker's process, and the threads that read its pipes."""

    def __init__(self, serial: int, settings: main.Settings) -> None:
        super().__init__(serial, settings)
        pid_reader, pid_writer = os.pipe()
        handles = [msvcrt.get_osfhandle(fd) for fd in (pid_writer, self._dumps.fileno())]
        for handle in handles:
            os.set_handle_inheritable(handle, True)
        self._popen = subprocess.Popen(
            [sys.executable, "-P", "-m", main.__name__, *map(str, handles)],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            startupinfo=subprocess.STARTUPINFO(lpAttributeList={"handle_list": handles}),
            creationflags=subprocess.CREATE_NO_WINDOW,
        )
        os.close(pid_writer)
        self.process = psutil.Process(self._popen.pid)
        assert self._popen.stdin is not None
        self._orders = self._popen.stdin
        self._outlets: dict[int, socket.socket] = {}
        self._copiers = []
        self._unseen: Counter[int] = Counter()  # by pipe: the marks that are yet to come
        self.readers = {}
        for name, pipe in (("stdout", self._popen.stdout), ("stderr", self._popen.stderr)):
            outlet, inlet = socket.socketpair()
            outlet.setblocking(False)
            self._outlets[outlet.fileno()] = outlet
            self.readers[outlet.fileno()] = EventReader(name)
            self._copiers.append(_in_background(_copy, pipe, inlet))
        # A pipe holds little, and the new Python takes seconds to read it.
        _in_background(self._introduce, pid_reader, settings)

    def _introduce(self, pid_reader: int, settings: main.Settings) -> None:
        """Hand over the line and the settings. The pid that `Popen` knows may be a launcher's."""
        with open(pid_reader, "rb") as pipe, contextlib.suppress(OSError, ValueError):
            write_settings(self._orders.fileno(), self._far_line.share(int(pipe.readline())))
            write_settings(self._orders.fileno(), settings)

    def wait(self) -> int:
        code = self._popen.wait()
        for copier in self._copiers:
            copier.join(0.2)  # its last words come before the news of its death
        return code

    def _receive(self, fd: int) -> bytes:
        return self._outlets[fd].recv(2**16)

    def _read_pipe(self, fd: int) -> list[Event] | None:
        if (events := super()._read_pipe(fd)) is None:
            return None
        self._unseen[fd] -= sum(kind == "mark" for _, kind, _ in events)
        return [event for event in events if event[1] != "mark"]

    def _catch_up(self, answers: int) -> list[Event]:
        """The threads that copy the pipes may lag, so a worker marks each answer in both."""
        events = []
        for fd in self.readers:
            self._unseen[fd] += answers
            while self._unseen[fd] > 0 and select.select([fd], [], [], _GRACE_SECONDS)[0]:
                if (read := self._read_pipe(fd)) is None:
                    break
                events += read
        return events

    def _order(self, number: int) -> None:
        if self.is_ready:
            with contextlib.suppress(OSError):
                self._orders.write(BLOCK_ID.pack(number))

    def abandon(self, block: int) -> None:
        self._order(block)

    def kill(self) -> None:
        kill_tree(self.process)

    def ask_for_stack(self) -> None:
        super().ask_for_stack()
        self._order(SHOW_STACK)

    def close(self) -> None:
        super().close()
        for end in (self._orders, *self._outlets.values()):
            end.close()


class Spawner:
    """Starts each worker as a new Python."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._woken, self._wake = socket.socketpair()
        self._living: dict[int, _SpawnedChild] = {}
        self._exits: deque[tuple[int, Status]] = deque()

    def start(self, serial: int, settings: main.Settings) -> WorkerProcess:
        child = self._living[serial] = _SpawnedChild(serial, settings)
        _in_background(self._watch, child)
        return child

    def _watch(self, child: _SpawnedChild) -> None:
        self._exits.append((child.serial, child.wait()))
        del self._living[child.serial]
        self._wake.send(b".")

    def fileno(self) -> int:
        return self._woken.fileno()

    def statuses(self) -> Iterator[tuple[int, Status]]:
        self._woken.recv(4096)
        while self._exits:
            yield self._exits.popleft()

    def close(self) -> None:
        processes = [child.process for child in list(self._living.values())]
        for process in psutil.wait_procs(processes, _GRACE_SECONDS)[1]:
            kill_tree(process)
        shutil.rmtree(self._folder, ignore_errors=True)
