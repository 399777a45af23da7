"""`spmd.comm`: a communicator of a block's ranks that no earlier block has used.

Making one is collective, and only some ranks may ever ask for it, so it is made as the block
begins. That cannot be interrupted, so a thread does it.
"""

import sys
import threading
import time
from collections import deque
from concurrent.futures import Future
from typing import Any

from mpi4py import MPI

from pool._protocol.work import Block
from pool._worker.mpi.channel import TAGS
from pool._worker.mpi.outbox import Outbox

# MPI reuses a freed communicator's context, where a late message could then be received.
_KEPT_UNUSED = 32
# A library has room for some 2,000 communicators, so all are renewed after this many blocks.
_BLOCKS_AT_MOST = 512


def _free_unless_held(made: Future[MPI.Intracomm], outbox: Outbox) -> bool:
    """Free a communicator.

    False while it is being made, or while a variable or a library on this worker has it.
    """
    if not made.done():
        return False
    if made.exception() is not None or not made.result():  # the user may have freed it
        return True
    if _references(made) > _UNHELD:
        return False
    outbox.discard_messages(made.result())
    made.result().Free()
    return True


def _references(made: Future[Any]) -> int:
    return sys.getrefcount(made.result())


_unheld: Future[object] = Future()
_unheld.set_result(object())
_UNHELD = _references(_unheld)


class Communicators:
    """Makes each block's communicator, and frees the old ones."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._parent = MPI.COMM_WORLD.Dup()
        self._gate = MPI.COMM_WORLD.Dup()
        self._age: object = None
        self._current: dict[tuple[int, ...], Future[MPI.Intracomm]] = {}
        self._retired: deque[Future[MPI.Intracomm]] = deque()

    def for_block(self, block: Block) -> Future[MPI.Intracomm]:
        """Give a block's communicator, which is made in the background.

        A block's ranks have all seen the same blocks on those ranks, so they decide alike.
        """
        if (age := (block.comm_used_in, block.id // _BLOCKS_AT_MOST)) != self._age:
            self._age = age
            self._retire()
        ranks = tuple(block.ranks)
        if ranks not in self._current:
            self._current[ranks] = Future()
            arguments = ranks, block.id % TAGS, self._current[ranks]
            threading.Thread(target=self._make, args=arguments, daemon=True).start()
        return self._current[ranks]

    def _retire(self) -> None:
        self._retired.extend(self._current.values())
        self._current.clear()
        old = [self._retired.popleft() for _ in range(len(self._retired) - _KEPT_UNUSED)]
        self._retired.extendleft(made for made in old if not _free_unless_held(made, self._outbox))

    def _make(self, ranks: tuple[int, ...], tag: int, made: Future[MPI.Intracomm]) -> None:
        try:
            self._meet(ranks, tag)
            everyone = self._parent.Get_group()
            group = everyone.Incl(ranks)
            made.set_result(self._parent.Create_group(group, tag))
            group.Free()
            everyone.Free()
        except MPI.Exception as error:
            made.set_exception(error)

    def _meet(self, ranks: tuple[int, ...], tag: int) -> None:
        """A barrier that sleeps. MPI's own would spin for as long as a rank is late."""
        place, step = ranks.index(self._gate.rank), 1
        while step < len(ranks):
            requests = [
                self._gate.Isend(b"", ranks[(place + step) % len(ranks)], tag),
                self._gate.Irecv(bytearray(), ranks[place - step], tag),
            ]
            began = time.monotonic()
            while not MPI.Request.Testall(requests):
                time.sleep(min((time.monotonic() - began) / 10, 0.02))
            step *= 2
