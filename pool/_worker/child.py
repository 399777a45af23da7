"""One worker process, as its supervisor sees it."""

import contextlib
import os
import pickle
import tempfile
from multiprocessing.connection import Connection
from typing import Any

from pool._worker.forker import Forker
from pool._worker.pipes import BLOCK_ID, EventReader, WorkerEnds
from pool._worker.runtime import Settings


class Child:
    def __init__(self, serial: int, settings: Settings, forker: Forker) -> None:
        self.serial = serial
        self.rank = settings.rank
        self.is_ready = False
        self.stopped_at: float | None = None
        self.reported_stopped = False
        (stdout, far_stdout), (stderr, far_stderr) = os.pipe(), os.pipe()
        far_orders, orders = os.pipe()
        self._orders = Connection(orders, readable=False)
        self._dumps = tempfile.TemporaryFile("a+b", buffering=0, dir=settings.folder)  # noqa: SIM115
        self.readers = {stdout: EventReader("stdout"), stderr: EventReader("stderr")}
        forker.start(serial, WorkerEnds(far_stdout, far_stderr, far_orders, self._dumps.fileno()))
        for fd in (far_stdout, far_stderr, far_orders):
            os.close(fd)
        self._orders.send_bytes(pickle.dumps(settings))
        for fd in (stdout, stderr, orders):
            os.set_blocking(fd, False)

    def read(self, fd: int) -> list[tuple[int, str, Any]] | None:
        """The events waiting in one pipe, or None once nobody can write to it."""
        try:
            data = os.read(fd, 2**16)
        except BlockingIOError:
            return []
        return [(self.rank, *event) for event in self.readers[fd].feed(data)] if data else None

    def abandon(self, block: int) -> None:
        with contextlib.suppress(OSError):
            os.write(self._orders.fileno(), BLOCK_ID.pack(block))

    def dump(self) -> str:
        return os.pread(self._dumps.fileno(), 2**20, 0).decode(errors="replace")

    def clear_dump(self) -> None:
        self._dumps.truncate(0)

    def close(self) -> None:
        for fd in self.readers:
            os.close(fd)
        self._orders.close()
        self._dumps.close()
