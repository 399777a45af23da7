"""MPI requests that nobody waits for.

MPI moves data only within its calls. So a thread makes some, and a rank that sends and then
computes for an hour does not hold up its receiver. The thread never quite stops: a send can count
as complete while the library still holds it, as Intel MPI's does until a connection is made.
"""

import contextlib
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from itertools import starmap
from typing import Any

from mpi4py import MPI

_SHORTEST_NAP = 0.0001
_LONGEST_NAP = 0.002
_IDLE_NAP = 0.02
_SWEEP_AFTER = 64


class Outbox:
    """Keeps MPI requests alive and moving until they end."""

    def __init__(self) -> None:
        # By the other rank, so that one that is slow or gone holds on to no other's buffers.
        self._requests: dict[int, deque[MPI.Request]] = defaultdict(deque)
        self._started: list[MPI.Request] = []
        self._sweep_at = _SWEEP_AFTER
        self._lock = threading.Lock()
        self._has_some = threading.Event()
        self._silent = MPI.COMM_WORLD.Dup()  # a probe that finds a message does no other work
        threading.Thread(target=self._push, name="pool mpi", daemon=True).start()

    def start(self, call: Callable[..., MPI.Request], *args: Any) -> MPI.Request:
        """Post a request and keep it until it has ended. For the blocks' thread.

        A user's signal handler can raise between any two bytecodes, and a request that is dropped
        frees a buffer that MPI still uses. No bytecode runs between this call and its storing.
        """
        if len(self._started) >= self._sweep_at:
            self._started = list(filter(None, self._started))
            self._sweep_at = 2 * len(self._started) + _SWEEP_AFTER
        self._started.extend(starmap(call, [args]))
        return self._started[-1]

    def add(self, rank: int, requests: Sequence[MPI.Request]) -> None:
        """Take over some sends to `rank`. Each request keeps its buffer alive."""
        if unfinished := [request for request in requests if not _has_ended(request)]:
            with self._lock:
                self._requests[rank].extend(unfinished)
                self._has_some.set()

    def discard_messages(self, comm: MPI.Comm) -> None:
        """Receive and drop what is left in `comm`.

        Their senders keep their buffers until they are received.
        """
        status = MPI.Status()
        while message := comm.Improbe(status=status):
            self.add(status.source, [self.start(message.Irecv, bytearray(status.count))])

    def _advance(self) -> None:
        with self._lock:
            for rank, requests in list(self._requests.items()):
                while requests and _has_ended(requests[0]):
                    requests.popleft()
                if not requests:
                    del self._requests[rank]
            if not self._requests:
                self._has_some.clear()

    def _push(self) -> None:
        while not MPI.Is_finalized():
            if not self._has_some.wait(_IDLE_NAP):
                with contextlib.suppress(MPI.Exception):
                    self._silent.Iprobe()
            nap = _SHORTEST_NAP
            while self._requests:
                time.sleep(nap)
                self._advance()
                nap = min(nap * 1.02, _LONGEST_NAP)


def _has_ended(request: MPI.Request) -> bool:
    try:
        return request.Test()
    except MPI.Exception:
        return True  # the other rank died, which is reported as such
