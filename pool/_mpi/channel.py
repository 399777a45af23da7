"""Labelled buffers between ranks, by MPI calls that never block.

A small message is one MPI message. A large one is a header that lists its sizes, and then each
buffer by itself, received straight into the memory that its array will use.
"""

import itertools
import pickle
from collections import defaultdict, deque
from collections.abc import Generator, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from mpi4py import MPI

from pool._comm.mailbox import Payload, size_of
from pool._mpi.outbox import Outbox

# Every MPI has this many.
TAGS = 32767
_HEADER_TAG = 0
_HEADER_BYTES = 32 * 1024
# MPI counts in 32 bits.
_PIECE_BYTES = 2**30

# Yields until its message is whole, and returns the label and the payload.
_Arrival: TypeAlias = Generator[None, None, tuple[Any, Payload]]


def pieces(buffer: Any) -> list[Any]:
    """Of a flat array of bytes."""
    return [buffer[start : start + _PIECE_BYTES] for start in range(0, len(buffer), _PIECE_BYTES)]


class Channel:
    """For one thread."""

    def __init__(self, comm: MPI.Comm, outbox: Outbox) -> None:
        self._comm = comm
        self._outbox = outbox
        # A message has a tag of its own, so one that could not be received spoils no other.
        self._tags = itertools.cycle(range(1, TAGS))
        self._header = bytearray(_HEADER_BYTES)
        self._status = MPI.Status()
        self._next_header = comm.Irecv(self._header, MPI.ANY_SOURCE, _HEADER_TAG)
        # By source, in the order sent: a small message must not overtake a large one.
        self._arrivals: dict[int, deque[_Arrival]] = defaultdict(deque)

    @property
    def is_receiving(self) -> bool:
        return bool(self._arrivals)

    def send(self, ranks: Sequence[int], label: object, payload: Payload) -> None:
        tag = next(self._tags)
        parts: list[Any] = []
        if size_of(payload) < _HEADER_BYTES // 2:
            header = pickle.dumps((tag, (label, [bytearray(buffer) for buffer in payload])), 5)
        else:
            header = pickle.dumps((tag, (label, [len(buffer) for buffer in payload])), 5)
            parts = [np.frombuffer(buffer, np.uint8).copy() for buffer in payload]
        if len(header) > _HEADER_BYTES:  # a value of very many arrays
            header, parts = pickle.dumps((tag, len(header)), 5), [header, *parts]
        for rank in ranks:
            requests = [self._comm.Isend(header, rank, _HEADER_TAG)]
            for part in parts:
                requests += [self._comm.Isend(piece, rank, tag) for piece in pieces(part)]
            self._outbox.add(rank, requests)

    def receive(self) -> Iterator[tuple[Any, Payload]]:
        """What has arrived, without blocking."""
        while self._next_header.Test(self._status):
            source, (tag, contents) = self._status.source, pickle.loads(self._header)
            self._next_header = self._comm.Irecv(self._header, MPI.ANY_SOURCE, _HEADER_TAG)
            self._arrivals[source].append(self._arrive(source, tag, contents))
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

    def _arrive(self, source: int, tag: int, contents: Any) -> _Arrival:
        if isinstance(contents, int):
            (header,) = yield from self._fetch(source, tag, [contents])
            contents = pickle.loads(header)[1]
        label, parts = contents
        if parts and isinstance(parts[0], int):
            parts = yield from self._fetch(source, tag, parts)
        return label, [memoryview(part) for part in parts]

    def _fetch(self, source: int, tag: int, sizes: list[int]) -> Generator[None, None, list[Any]]:
        buffers = [np.empty(size, np.uint8) for size in sizes]
        requests = [self._comm.Irecv(p, source, tag) for buffer in buffers for p in pieces(buffer)]
        for request in requests:
            while not request.Test():
                yield
        return buffers
