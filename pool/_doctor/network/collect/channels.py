"""Moving bytes inside a block: through the MPI library's own calls, or else through `spmd`'s.

A blocking MPI call cannot be interrupted, and a rank that left would strand its partner in one.
So in an MPI pool interrupts are held back, and all ranks leave together at the next `meet`.
"""

import contextlib
import time
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from pool._doctor.network.collect import host
from pool._doctor.network.facts import Pair, Received
from pool._doctor.network.pairing import partner
from pool._spmd.api import spmd
from pool._spmd.current import current_communicator

# How long an interrupted rank waits for the others, in case one was stopped before it began.
_GRACE_SECONDS = 1.0
_NAP_SECONDS = 0.0005
# MPI may yet write to the buffers of a request that was given up.
_abandoned: list[object] = []


# Far above a pool's own chatter, and still about a second on the slowest of networks.
VOLUME = 8 * 2**20


class ByteChannel(Protocol):
    """The calls that are timed, among the ranks of a block."""

    def meet(self) -> None:
        """Wait for every rank, without using a core that a timed pair may need."""

    def round_trips(self, other: int, size: int, count: int) -> float:
        """Seconds for `count` messages there and back. The lower rank sends first."""

    def agree(self, other: int | None, number: int) -> int:
        """The lower rank's number, or with no `other`, rank 0's."""

    def sums(self, size: int, count: int) -> float:
        """Seconds that this rank spent in `count` sums of float32, with barriers between."""


@contextlib.contextmanager
def open_channel(largest: int) -> Iterator[ByteChannel]:
    """Make this block's channel, with buffers of `largest` bytes."""
    if (transport := current_communicator().mpi) is None:
        yield _Plain(largest)
        return
    communicator, interrupts = spmd.comm, transport.shielded()
    with interrupts:
        channel = _Mpi(largest, communicator, interrupts)
        channel.meet()
        yield channel


def _ones(size: int) -> NDArray[np.uint8]:
    """Make a buffer that is valid as floats too.

    Untouched zeros would all be one page, and always in cache.
    """
    return np.ones(size // 4 + 1, np.float32).view(np.uint8)


class _Plain:
    """A channel through `spmd`'s calls."""

    def __init__(self, largest: int) -> None:
        self._out = _ones(largest)

    def meet(self) -> None:
        spmd.barrier()

    def round_trips(self, other: int, size: int, count: int) -> float:
        # What arrived is what goes back. Shared memory arrives unread, and reading is a cost.
        data, leads = self._out[:size], spmd.rank < other
        began = time.perf_counter()
        for _ in range(count):
            if leads:
                spmd.send(data, other)
            data = spmd.receive(other)
            if not leads:
                spmd.send(data, other)
        return time.perf_counter() - began

    def agree(self, other: int | None, number: int) -> int:
        if other is None:
            return int(spmd.broadcast(number))
        if spmd.rank < other:
            return int(spmd.send_receive(number, other, other))
        number = int(spmd.receive(other))
        spmd.send(number, other)
        return number

    def sums(self, size: int, count: int) -> float:
        data, total = self._out[:size].view(np.float32), 0.0
        for _ in range(count):
            spmd.barrier()
            began = time.perf_counter()
            spmd.plus(data)
            total += time.perf_counter() - began
        return total


class _Mpi:
    """A channel through the MPI library's own calls."""

    def __init__(self, largest: int, communicator: Any, interrupts: Any) -> None:
        from mpi4py import MPI

        self._mpi, self._comm, self._interrupts = MPI, communicator, interrupts
        self._out, self._in = _ones(largest), _ones(largest)

    def meet(self) -> None:
        stop = np.array([self._interrupts.due], np.int32)
        request = self._comm.Iallreduce(self._mpi.IN_PLACE, stop)
        deadline = None
        while not request.Test():
            if self._interrupts.due:
                deadline = deadline or time.monotonic() + _GRACE_SECONDS
                if time.monotonic() > deadline:
                    _abandoned.append((request, stop))
                    raise KeyboardInterrupt
            time.sleep(_NAP_SECONDS)
        if stop[0]:
            raise KeyboardInterrupt

    def round_trips(self, other: int, size: int, count: int) -> float:
        out, into = ([data[:size].data, self._mpi.BYTE] for data in (self._out, self._in))
        send, receive = self._comm.Send, self._comm.Recv
        began = time.perf_counter()
        if self._comm.rank < other:
            for _ in range(count):
                send(out, other)
                receive(into, other)
        else:
            for _ in range(count):
                receive(into, other)
                send(out, other)
        return time.perf_counter() - began

    def agree(self, other: int | None, number: int) -> int:
        box = np.array([number], np.int64)
        if other is None:
            self._comm.Bcast(box)
        elif self._comm.rank < other:
            self._comm.Send(box, other)
            self._comm.Recv(box, other)
        else:
            self._comm.Recv(box, other)
            self._comm.Send(box, other)
        return int(box[0])

    def sums(self, size: int, count: int) -> float:
        out, into = ([data[:size].data, self._mpi.FLOAT] for data in (self._out, self._in))
        barrier, allreduce, total = self._comm.Barrier, self._comm.Allreduce, 0.0
        for _ in range(count):
            barrier()
            began = time.perf_counter()
            allreduce(out, into)
            total += time.perf_counter() - began
        return total


def watch(rounds: list[list[Pair]]) -> dict[int, Received]:
    """Send a known volume between pairs, and return what this rank saw arrive, by partner."""
    seen = {}
    with open_channel(VOLUME) as channel:
        for pairs in rounds:
            if (other := partner(spmd.rank, pairs)) is not None:
                before = host.read_counters()
                channel.agree(other, 0)  # or the bytes could arrive before they are looked for
                channel.round_trips(other, VOLUME, 1)
                seen[other] = host.received_between(before, host.read_counters())
            channel.meet()
    return seen
