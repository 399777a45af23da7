"""Messages that wait for a client: the first few in memory, and the rest in a temporary file."""

import logging
import tempfile
from collections import deque
from typing import IO

logger = logging.getLogger(__name__)
_MEMORY_BYTES = 16 * 2**20

Stowed = bytes | tuple[int, int]  # a message, or its place in the file and its size


class Spool:
    """Stores messages. The file is emptied whenever none is left in it."""

    def __init__(self) -> None:
        self.size = 0
        self._in_memory = self._in_file = 0
        self._file: IO[bytes] | None = None

    def stow(self, data: bytes) -> Stowed:
        self.size += len(data)
        if self._in_memory + len(data) > _MEMORY_BYTES:
            try:
                self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
                place = self._file.seek(0, 2)
                self._file.write(data)
                self._file.flush()
            except OSError as error:  # memory is better than a loss
                logger.debug("Cannot spool a message: %s", error)
            else:
                self._in_file += 1
                return place, len(data)
        self._in_memory += len(data)
        return data

    def read(self, stowed: Stowed) -> bytes:
        if isinstance(stowed, bytes):
            return stowed
        assert self._file is not None
        self._file.seek(stowed[0])
        return self._file.read(stowed[1])

    def free(self, stowed: Stowed) -> None:
        self.size -= len(stowed) if isinstance(stowed, bytes) else stowed[1]
        if isinstance(stowed, bytes):
            self._in_memory -= len(stowed)
        else:
            self._in_file -= 1
            if not self._in_file and self._file is not None:
                self._file.truncate(0)


class Backlog:
    """A first-in, first-out queue in a spool."""

    def __init__(self) -> None:
        self.spool = Spool()
        self._waiting: deque[Stowed] = deque()

    def __len__(self) -> int:
        return len(self._waiting)

    def append(self, data: bytes) -> None:
        self._waiting.append(self.spool.stow(data))

    def popleft(self) -> bytes:
        data = self.spool.read(stowed := self._waiting.popleft())
        self.spool.free(stowed)
        return data
