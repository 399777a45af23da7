"""A block's messages over MPI. Values to and from the notebook still use the mailbox."""

import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from functools import lru_cache, partial
from itertools import starmap
from typing import Any, TypeAlias

import numpy as np
from mpi4py import MPI

from pool._protocol.work import Block, ClientEnvironment, Done, Waiting
from pool._spmd.communicator import Communicator
from pool._transport.addresses import Peer
from pool._transport.mailbox import Mailbox, Payload
from pool._worker.inbox import WorkerTransport
from pool._worker.interrupts import Interrupts
from pool._worker.mpi.channel import TAGS, MpiChannel, pieces
from pool._worker.mpi.communicators import Communicators
from pool._worker.mpi.outbox import Outbox

# MPI has nothing to sleep on. A wait spins this long, and then naps for a share of its length.
_SPIN_SECONDS = 0.001
_SPIN_SECONDS_IN_TRANSFER = 1
_NAP_SHARE = 0.02
_LONGEST_NAP = 0.01
_LONGEST_NAP_IN_TRANSFER = 0.0005
_LOOK_SECONDS = 0.05

# Flat arrays, each with the block's rank that it is for, or from.
_Parts: TypeAlias = list[tuple[int, Any]]


@lru_cache(maxsize=16)
def _slices(length: int, size: int, me: int) -> tuple[slice, list[tuple[int, slice]]]:
    """What this rank adds up, and what each other does, in an order that differs for each."""
    cuts = [slice(length * rank // size, length * (rank + 1) // size) for rank in range(size)]
    return cuts[me], [(rank, cuts[rank]) for rank in [*range(me + 1, size), *range(me)]]


class MpiTransport(WorkerTransport):
    """A worker's transport, with messages between ranks going over MPI."""

    def __init__(
        self, mailbox: Mailbox, interrupts: Interrupts, report: Callable[[Waiting], None]
    ) -> None:
        super().__init__(mailbox, interrupts, report)
        self._outbox = Outbox()
        self._channel = MpiChannel(MPI.COMM_WORLD.Dup(), self._outbox)
        self._direct = MPI.COMM_WORLD.Dup()
        self._communicators = Communicators(self._outbox)
        self._communicator: Future[MPI.Intracomm]
        self._used_comm = False
        self._world_ranks: dict[Peer, int] = {}
        self._members: list[int] = []

    def begin(self, block: Block, context: ClientEnvironment) -> None:
        self._communicator = self._communicators.for_block(block)
        self._members, self._used_comm = block.ranks, False
        super().begin(block, context)
        # No rank can swap in this block before this one has agreed to, so these are abandoned.
        self._outbox.discard_messages(self._direct)
        # Open MPI can hang if the block makes a communicator of its own meanwhile.
        while wait([self._communicator], _LOOK_SECONDS).not_done:
            self._interrupts.read_orders()
            if self._interrupts.abandoned(block.id):
                break

    def _meet(self, context: ClientEnvironment) -> None:
        super()._meet(context)
        self._world_ranks = {peer: rank for rank, peer in context.peers.items()}

    def finish(self, done: Done) -> None:
        done.used_comm = self._used_comm
        super().finish(done)

    def send(
        self, peers: Sequence[Peer], label: object, payload: Payload, reached: list[Peer]
    ) -> None:
        self._channel.send([self._world_ranks[peer] for peer in peers], label, payload)
        reached += peers  # MPI refuses a send only to a dead rank, which ends the block

    def _receive(self) -> None:
        for label, payload in self._channel.receive():
            if label[0] > self._finished:
                self._messages.setdefault(label[0], []).append((label, payload))

    def take(self, block: int) -> list[tuple[Any, Payload]]:
        if block not in self._messages:
            self._receive()
        return self._messages.pop(block, [])

    def wait(self, seconds: float | None) -> bool:
        def has_message() -> bool:
            self._receive()
            return self._block in self._messages

        return self._until(has_message, lambda: self._channel.is_receiving, seconds)

    def _until(
        self, is_done: Callable[[], bool], in_transfer: Callable[[], bool], seconds: float | None
    ) -> bool:
        began = time.monotonic()
        while True:
            with self._interrupts:
                if is_done():
                    return True
            waited = time.monotonic() - began
            if seconds is not None and waited > seconds:
                return False
            busy = in_transfer()
            if waited < (_SPIN_SECONDS_IN_TRANSFER if busy else _SPIN_SECONDS):
                os.sched_yield()  # pools are often larger than the core count
            else:
                longest = _LONGEST_NAP_IN_TRANSFER if busy else _LONGEST_NAP
                time.sleep(min(waited * _NAP_SHARE, longest))

    def add_arrays(self, comm: Communicator, array: Any, root: int | None) -> Any:
        """Reduce-scatter, then gather, once all ranks have agreed on the shape and type.

        MPI's Allreduce cannot be interrupted, and adds in an order of its own.
        """
        flat, me = array.ravel(), comm.rank
        mine, theirs = _slices(len(flat), comm.size, me)
        result = np.empty_like(flat) if root in (None, me) else None
        total = np.empty_like(flat[mine]) if result is None else result[mine]
        terms, sends, receives = [flat[mine]] * comm.size, [], []
        for rank, cut in theirs:
            # One of the first two operands lands where the sum will be.
            terms[rank] = total if rank == (me == 0) else np.empty_like(total)
            sends.append((rank, flat[cut]))
            receives.append((rank, terms[rank]))
        self._swap(comm, sends, receives)
        np.add(terms[0], terms[1], total)
        for term in terms[2:]:
            total += term
        sends = [(rank, total) for rank, _ in theirs if root in (None, rank)]
        if result is None:
            self._swap(comm, sends, [])
            return None
        self._swap(comm, sends, [(rank, result[cut]) for rank, cut in theirs])
        return result.reshape(array.shape)

    def _swap(self, comm: Communicator, sends: _Parts, receives: _Parts) -> None:
        """Move flat arrays with no copy."""
        tag, posted = self._block % TAGS, []
        requests: list[MPI.Request] = []
        try:
            with self._interrupts:
                for post, parts in ((self._direct.Irecv, receives), (self._direct.Isend, sends)):
                    for rank, array in parts:
                        other = self._members[rank]
                        for piece in pieces(array):
                            posted.append((other, parts is receives))
                            # Posted and stored in one step: see Outbox.start.
                            requests.extend(starmap(post, [([piece, MPI.BYTE], other, tag)]))
            self._until(partial(MPI.Request.Testall, requests), lambda: True, None)
        except BaseException:
            for request, (other, is_receive) in zip(requests, posted, strict=False):
                if request and is_receive:
                    request.Cancel()
                self._outbox.add(other, [request])
            raise
        for _, array in sends:
            comm.meter.sent += array.nbytes
        for _, array in receives:
            comm.meter.received += array.nbytes

    def communicator(self) -> MPI.Intracomm:
        self._used_comm = True
        return self._communicator.result()
