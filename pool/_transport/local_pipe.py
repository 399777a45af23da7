"""Small messages between the workers of one host, without ZeroMQ's threads and encryption.

Each worker reads one pipe, which the others open as they do a segment. The system writes a small
message whole or not at all, so any number of them can write to it at once.
"""

import mmap
import os
import struct
from collections.abc import Collection

from pool._transport.shared_memory import reopen

# Before each message: its length, and a number that is the sender's to choose.
_HEADER = struct.Struct("=IQ")
MOST_BYTES = 4096 - _HEADER.size  # PIPE_BUF on Linux
_CAPACITY = 16 * mmap.PAGESIZE  # so a read never ends within a message


class Pipe:
    """A worker's own pipe, and its way into the others'. For one thread at a time."""

    def __init__(self) -> None:
        self.fd, self._kept_open = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.address = f"{os.getpid()} {self.fd} {os.fstat(self.fd).st_ino}"
        self._outlets: dict[str, int | None] = {}

    def send(self, address: str, number: int, data: bytes) -> bool:
        """Write a message to another's pipe.

        False, with nothing sent, if that pipe is full or cannot be opened.
        """
        if address not in self._outlets:
            self._outlets[address] = _open(address)
        if (outlet := self._outlets[address]) is None:
            return False
        try:
            os.write(outlet, _HEADER.pack(len(data), number) + data)
        except BlockingIOError:
            return False
        return True

    def receive(self) -> list[tuple[int, bytes]]:
        """All that has arrived, without blocking."""
        try:
            data = os.read(self.fd, _CAPACITY)
        except BlockingIOError:
            return []
        messages, end = [], 0
        while end < len(data):
            length, number = _HEADER.unpack_from(data, end)
            end += _HEADER.size + length
            messages.append((number, data[end - length : end]))
        return messages

    def keep_only(self, addresses: Collection[str | None]) -> None:
        for gone in self._outlets.keys() - addresses:
            if (outlet := self._outlets.pop(gone)) is not None:
                os.close(outlet)


def _open(address: str) -> int | None:
    pid, fd, inode = map(int, address.split())
    try:
        # For reading too, so that writing to a dead worker raises no SIGPIPE.
        return reopen(pid, fd, inode, os.O_RDWR | os.O_NONBLOCK)
    except OSError:
        return None
