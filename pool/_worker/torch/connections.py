"""Freeing a worker that waits inside gloo.

Such a wait ignores signals, and gloo has no call that ends it. It does end, with an error, when
its connection is shut down. Gloo names no descriptors, so they are taken to be the TCP connections
that appear while a group is being made, except the pool's own.
"""

import contextlib
import os
import socket
import stat
from collections.abc import Collection, Iterator


def _sockets() -> set[tuple[int, int]]:
    """List this process's sockets.

    Each descriptor comes with the inode that tells it from a later user of that number.
    """
    found = set()
    with contextlib.suppress(FileNotFoundError):  # Windows
        for fd in map(int, os.listdir("/dev/fd")):
            with contextlib.suppress(OSError):
                if stat.S_ISSOCK((status := os.fstat(fd)).st_mode):
                    found.add((fd, status.st_ino))
    return found


class Connections:
    """The sockets that were opened while a process group was made."""

    def __init__(self) -> None:
        self.pools_ports: Collection[int] = ()
        self._known: set[tuple[int, int]] = set()
        self._earlier: set[tuple[int, int]] | None = None

    @contextlib.contextmanager
    def noting_new(self) -> Iterator[None]:
        self._earlier = earlier = _sockets()
        try:
            yield
        finally:
            now = _sockets()
            self._known, self._earlier = (self._known & now) | (now - earlier), None

    def cut(self) -> None:
        """Shut them down, so that a wait in gloo ends. Safe from any thread."""
        earlier, now = self._earlier, _sockets()
        for fd, _ in (self._known & now) | (now - (now if earlier is None else earlier)):
            with contextlib.suppress(OSError), socket.socket(fileno=os.dup(fd)) as connection:
                if connection.family in (socket.AF_INET, socket.AF_INET6):
                    ends = connection.getsockname(), connection.getpeername()
                    if not any(port in self.pools_ports for _, port, *_ in ends):
                        connection.shutdown(socket.SHUT_RDWR)
