"""Making workers of the ranks that an MPI launcher starts on this node."""

import contextlib
import selectors
import signal
import socket
from collections.abc import Callable, Iterator

from pool._node.forker import ForkedChild, Forker, ParentLink
from pool._node.mpi import node_socket
from pool._node.worker_process import Status, WorkerProcess
from pool._worker.main import Settings


class MpiStarter:
    """Makes a worker of each rank that reports.

    A launch is a generation, counted by the head. Its ranks can arrive before news of it.
    """

    def __init__(self, folder: str) -> None:
        self._janitor = Forker(folder)  # removes the folder, even if this process is killed
        self._door = node_socket.open_door(folder)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._door, selectors.EVENT_READ, self._accept)
        self._generation = 0
        self._waiting: dict[int, ForkedChild] = {}  # by rank
        self._arrived: dict[tuple[int, int], socket.socket] = {}  # by generation and rank
        self._parents: dict[ParentLink, int] = {}  # each one's worker
        self._statuses: list[tuple[int, Status]] = []
        # Workers whose parent was ended from outside, which is the launcher's doing.
        self.orphans: set[int] = set()
        self.on_agent: Callable[[socket.socket, str, str], None]

    def fileno(self) -> int:
        return self._selector.fileno()

    def begin(self, generation: int) -> None:
        """Let go of the last generation's ranks, which then end."""
        self._generation = generation
        self._waiting.clear()
        for parent in list(self._parents):
            self._drop(parent)

    def start(self, serial: int, settings: Settings) -> WorkerProcess:
        child = self._waiting[settings.rank] = ForkedChild(serial, settings)
        self._pair()
        return child

    def statuses(self) -> Iterator[tuple[int, Status]]:
        for key, _ in self._selector.select(0):
            key.data(key.fileobj)
        statuses, self._statuses = self._statuses, []
        yield from statuses

    def _accept(self, _: object) -> None:
        self._selector.register(self._door.accept()[0], selectors.EVENT_READ, self._greet)

    def _greet(self, link: socket.socket) -> None:
        self._selector.unregister(link)
        try:
            kind, *words = node_socket.hear(link)
        except (EOFError, OSError):
            link.close()
            return
        if kind == "run":
            self.on_agent(link, *words)
        else:
            self._arrived[words[0], words[1]] = link
            self._pair()

    def _pair(self) -> None:
        for generation, rank in list(self._arrived):
            if generation < self._generation:
                self._arrived.pop((generation, rank)).close()
            elif generation == self._generation and rank in self._waiting:
                child = self._waiting.pop(rank)
                parent = ParentLink(self._arrived.pop((generation, rank)))
                self._parents[parent] = child.serial
                self._selector.register(parent, selectors.EVENT_READ, self._listen)
                with contextlib.suppress(OSError):  # it has gone, and `_listen` will say so
                    child.fork_from(parent)

    def _listen(self, parent: ParentLink) -> None:
        try:
            self._statuses.extend(parent.statuses())
        except (EOFError, OSError):
            self.orphans.add(self._parents[parent])
            self._statuses.append((self._parents[parent], -signal.SIGKILL))
            self._drop(parent)

    def _drop(self, parent: ParentLink) -> None:
        self._selector.unregister(parent)
        del self._parents[parent]
        parent.close()

    def close(self) -> None:
        self._janitor.close()
