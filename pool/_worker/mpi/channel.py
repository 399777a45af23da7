"""Labelled buffers between ranks, by MPI calls that never block.

A small message is one MPI message. A large one is a header that lists its sizes, and then each
buffer by itself, received straight into the memory that its array will use.
"""

import itertools
import pickle
from collections import defaultdict, deque
from collections.abc import Generator, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from mpi4py import MPI

from pool._spmd.current import process
from pool._transport.mailbox import Payload, in_place_of_lost, size_of
from pool._worker.mpi.outbox import Outbox

# Every MPI has this many.
TAGS = 32767
_HEADER_TAG = 0
_SMALL_BYTES = 16 * 1024
# MPI counts in 32 bits.
_PIECE_BYTES = 2**30

# Yields until its message is whole, and returns the label and the payload.
_Arrival: TypeAlias = Generator[None, None, tuple[Any, Payload]]


def pieces(buffer: Any) -> list[Any]:
    """Cut a flat array into pieces that are small enough for one MPI call."""
    if buffer.nbytes <= _PIECE_BYTES:
        return [buffer]
    step = _PIECE_BYTES // buffer.itemsize
    return [buffer[start : start + step] for start in range(0, len(buffer), step)]


class MpiChannel:
    """Sends and receives labelled buffers over a communicator. For one thread."""

    def __init__(self, comm: MPI.Comm, outbox: Outbox) -> None:
        self._comm = comm
        self._outbox = outbox
        self._send = partial(outbox.start, comm.Isend)
        self._receive = partial(outbox.start, comm.Irecv)
        # A message has a tag of its own, so one that could not be received spoils no other.
        self._tags = itertools.cycle(range(1, TAGS))
        self._status = MPI.Status()
        # By source, in the order sent: a small message must not overtake a large one.
        self._arrivals: dict[int, deque[_Arrival]] = defaultdict(deque)

    @property
    def is_receiving(self) -> bool:
        return bool(self._arrivals)

    def send(self, ranks: Sequence[int], label: object, payload: Payload) -> None:
        tag = next(self._tags)
        parts: list[Any] = []
        if size_of(payload) < _SMALL_BYTES:
            header = pickle.dumps((label, None, [bytearray(buffer) for buffer in payload]), 5)
        else:
            header = pickle.dumps((label, tag, [len(buffer) for buffer in payload]), 5)
            parts = [np.frombuffer(buffer, np.uint8).copy() for buffer in payload]
        for rank in ranks:
            requests = [self._send(header, rank, _HEADER_TAG)]
            for part in parts:
                requests += [self._send(piece, rank, tag) for piece in pieces(part)]
            self._outbox.add(rank, requests)

    def receive(self) -> Iterator[tuple[Any, Payload]]:
        """What has arrived, without blocking."""
        # Not a posted receive from any source: MPICH can then lose a message from another host.
        while message := self._comm.Improbe(MPI.ANY_SOURCE, _HEADER_TAG, self._status):
            source, header = self._status.source, bytearray(self._status.count)
            request = self._outbox.start(message.Irecv, header)
            self._arrivals[source].append(self._arrive(source, header, request))
        for source in list(self._arrivals):
            arrivals = self._arrivals[source]
            while arrivals:
                arrival = arrivals.popleft()
                try:
                    next(arrival)
                except StopIteration as whole:
                    yield whole.value
                else:
                    arrivals.appendleft(arrival)
                    break
            else:
                del self._arrivals[source]

    def _arrive(self, source: int, header: bytearray, request: MPI.Request) -> _Arrival:
        while not request.Test():
            yield
        label, tag, parts = pickle.loads(header)
        if tag is not None:
            try:
                parts = [np.empty(size, np.uint8) for size in parts]
            except MemoryError as error:
                return label, in_place_of_lost(error, process.host)
            for request in [self._receive(p, source, tag) for own in parts for p in pieces(own)]:
                while not request.Test():
                    yield
        return label, [memoryview(part) for part in parts]
