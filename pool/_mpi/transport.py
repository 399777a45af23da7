"""A block's messages over MPI. Values to and from the notebook still use the mailbox."""

import itertools
import os
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from typing import Any

import numpy as np
from mpi4py import MPI

from pool._comm.mailbox import Mailbox, Payload, Peer
from pool._comm.messages import Messages
from pool._mpi.channel import TAGS, Channel, pieces
from pool._mpi.communicators import Communicators
from pool._mpi.outbox import Outbox
from pool._protocol import Block, Done, Waiting
from pool._worker.interrupts import Interrupts
from pool._worker.transport import WorkerTransport

# MPI has nothing to sleep on. A wait spins this long, and then naps for a share of its length.
_SPIN_SECONDS = 0.001
_SPIN_SECONDS_IN_TRANSFER = 1
_NAP_SHARE = 0.02
_LONGEST_NAP = 0.01
_LONGEST_NAP_IN_TRANSFER = 0.0005
_LOOK_SECONDS = 0.05


class MpiTransport(WorkerTransport):
    def __init__(
        self, mailbox: Mailbox, interrupts: Interrupts, report: Callable[[Waiting], None]
    ) -> None:
        super().__init__(mailbox, interrupts, report)
        self._outbox = Outbox()
        self._channel = Channel(MPI.COMM_WORLD.Dup(), self._outbox)
        self._direct = MPI.COMM_WORLD.Dup()
        self._communicators = Communicators(self._outbox)
        self._communicator: Future[MPI.Intracomm]
        self._used_comm = False
        self._world_ranks: dict[Peer, int] = {}
        self._members: list[int] = []

    def begin(self, block: Block, peers: Sequence[Peer] | None) -> None:
        self._communicator = self._communicators.for_block(block)
        self._members, self._used_comm = block.ranks, False
        if block.context is not None:
            self._world_ranks = {peer: rank for rank, peer in block.context.peers.items()}
        super().begin(block, peers)
        # No rank can swap in this block before this one has agreed to, so these are abandoned.
        self._outbox.discard_messages(self._direct)
        # Open MPI can hang if the block makes a communicator of its own meanwhile.
        while wait([self._communicator], _LOOK_SECONDS).not_done:
            self._interrupts.read_orders()
            if self._interrupts.abandoned(block.id):
                break

    def finish(self, done: Done) -> None:
        done.used_comm = self._used_comm
        super().finish(done)

    def send(self, peers: Sequence[Peer], label: object, payload: Payload) -> None:
        self._channel.send([self._world_ranks[peer] for peer in peers], label, payload)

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

    def add_arrays(self, link: Messages, array: Any, root: int | None) -> Any:
        """Reduce-scatter, then gather, once all ranks have agreed on the shape and type.

        MPI's Allreduce cannot be interrupted, and adds in an order of its own.
        """
        flat, me = array.ravel(), link.rank
        edges = [len(flat) * rank // link.size for rank in range(link.size + 1)]
        cuts = [slice(*edge) for edge in itertools.pairwise(edges)]
        others = [(me + offset) % link.size for offset in range(1, link.size)]
        wanted = root in (None, me)
        result = np.empty(len(flat) if wanted else 0, flat.dtype)
        total = result[cuts[me]] if wanted else np.empty_like(flat[cuts[me]])
        # One of the first two operands lands where the sum will be.
        terms = {r: total if r == (me == 0) else np.empty_like(total) for r in others}
        self._swap(link, {rank: flat[cuts[rank]] for rank in others}, terms)
        terms[me] = flat[cuts[me]]
        np.add(terms[0], terms[1], out=total)
        for rank in range(2, link.size):
            total += terms[rank]
        sends = {rank: total for rank in others if root in (None, rank)}
        self._swap(link, sends, {rank: result[cuts[rank]] for rank in others if wanted})
        return result.reshape(array.shape) if wanted else None

    def _swap(self, link: Messages, sends: Mapping[int, Any], receives: Mapping[int, Any]) -> None:
        """Move flat arrays with no copy. The keys are the block's ranks."""
        link.meter.sent += sum(array.nbytes for array in sends.values())
        link.meter.received += sum(array.nbytes for array in receives.values())
        tag, posted = self._block % TAGS, []
        try:
            with self._interrupts:
                for post, arrays in ((self._direct.Irecv, receives), (self._direct.Isend, sends)):
                    for rank, array in arrays.items():
                        for piece in pieces(array.view(np.uint8)):
                            other = self._members[rank]
                            posted.append((post(piece, other, tag), other, arrays is receives))
            requests = [request for request, _, _ in posted]
            self._until(lambda: MPI.Request.Testall(requests), lambda: True, None)
        except BaseException:
            for request, other, is_receive in posted:
                if request and is_receive:
                    request.Cancel()
                self._outbox.add(other, [request])
            raise

    def communicator(self) -> MPI.Intracomm:
        self._used_comm = True
        return self._communicator.result()
