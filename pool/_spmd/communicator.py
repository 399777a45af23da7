"""Messages among the ranks of one block.

Each message carries its block's id, so none can reach a later block. A rank that has waited for a
moment reports what for, with its message counts; `pool._client.blocks.deadlock` reasons from those.
"""

import contextlib
import copy
import itertools
import threading
import zlib
from collections import Counter, deque
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from pool._common.errors import DeadlockError, PoolError
from pool._serialization import definitions
from pool._serialization.pickling import pack, unpack
from pool._spmd.meter import Meter
from pool._transport.addresses import Peer
from pool._transport.mailbox import Payload, size_of

_REPORT_AFTER_SECONDS = 0.1


class Collective(NamedTuple):
    """One collective call, and its number within the block."""

    number: int
    call: str


# A Collective as its messages' subject, so that calls that differ never match each other. A plain
# tuple is far quicker to pickle, and no user's tag is one.
Subject: TypeAlias = tuple[int, str]


class MessageCounts:
    """What one rank has done in one block."""

    def __init__(self) -> None:
        self.sent: Counter[int] = Counter()
        self.arrived: Counter[int] = Counter()
        # By (source, destination, tag): sends count up, and receives count down.
        self.balance: Counter[tuple[int, int, Hashable]] = Counter()
        self.collectives = 0
        self.checksum = 0
        self.recent: deque[Collective] = deque(maxlen=32)

    @property
    def is_empty(self) -> bool:
        return not (self.collectives or self.sent or self.arrived or self.balance)


class BlockTransport(Protocol):
    """What a block needs from the worker that runs it."""

    def shielded(self) -> contextlib.AbstractContextManager[None]:
        """Holds back an interrupt, and raises it on leaving."""

    def send(
        self, peers: Sequence[Peer], label: object, payload: Payload, reached: list[Peer]
    ) -> None:
        """Send to each peer, adding to `reached` as it goes, since a later one may fail."""

    def take(self, block: int) -> list[tuple[Any, Payload]]:
        """The messages for `block` that have arrived since the last call."""

    def wait(self, seconds: float | None) -> bool:
        """Sleep until something arrives. False if nothing did."""

    def report_wait(self, source: int | None, call: str, counts: MessageCounts) -> None: ...


def _keeping(value: object) -> Callable[[], Any]:
    return lambda: value


class Communicator:
    """One rank's messages in one block. With no transport, this is a block of one worker."""

    def __init__(
        self,
        block: int = 0,
        rank: int = 0,
        peers: Sequence[Peer] = (),
        transport: BlockTransport | None = None,
    ) -> None:
        self.block = block
        self.rank = rank
        self.size = len(peers) or 1
        self.peers = peers
        self.counts = MessageCounts()
        self.meter = Meter()
        self._transport = transport
        self._thread = threading.get_ident()
        self._order = itertools.count()
        self._waiting: dict[
            tuple[int, Hashable], deque[tuple[int, Callable[[], Any] | Payload]]
        ] = {}

    @property
    def mpi(self) -> Any:
        """The transport if it is MPI's, which offers more: see `pool._worker.mpi.transport`."""
        return self._transport if hasattr(self._transport, "communicator") else None

    def begin_collective(self, call: str) -> Subject:
        counts = self.counts
        subject = counts.collectives, call
        counts.collectives += 1
        counts.checksum = zlib.crc32(call.encode(), counts.checksum)
        counts.recent.append(Collective(*subject))
        return subject

    def _link(self) -> BlockTransport:
        assert self._transport is not None
        if threading.get_ident() != self._thread:
            # A second thread could end a wait that had been proved endless.
            raise PoolError("Only a block's own thread may communicate. Move this call there.")
        return self._transport

    def send(self, value: object, ranks: Sequence[int], subject: Hashable) -> None:
        others = [rank for rank in ranks if rank != self.rank]
        if others:
            self.forward(pack(value, definitions.worker_namespace), others, subject)
        for _ in range(len(ranks) - len(others)):
            self._file(self.rank, subject, _keeping(copy.deepcopy(value)))
        if not isinstance(subject, tuple):
            for rank in ranks:
                self.counts.balance[self.rank, rank, subject] += 1

    def forward(self, payload: Payload, ranks: Sequence[int], subject: Hashable) -> None:
        comm = self._link()
        label = self.block, self.rank, subject
        reached: list[Peer] = []
        with comm.shielded():
            try:
                comm.send([self.peers[rank] for rank in ranks], label, payload, reached)
            finally:
                if len(reached) < len(ranks):  # or a later deadlock could not be proved
                    ranks = [self.peers.index(peer) for peer in reached]
                for rank in ranks:
                    self.counts.sent[rank] += 1
                self.meter.sent += size_of(payload) * len(ranks)

    def _file(self, source: int, subject: Hashable, content: Callable[[], Any] | Payload) -> None:
        self._waiting.setdefault((source, subject), deque()).append((next(self._order), content))

    def _collect(self) -> None:
        if self._transport is not None:
            comm = self._link()
            with comm.shielded():
                for (_, source, subject), payload in comm.take(self.block):
                    self.counts.arrived[source] += 1
                    self.meter.received += size_of(payload)
                    self._file(source, subject, payload)

    def _match(self, source: int | None, subject: Hashable) -> tuple[int, Hashable] | None:
        if source is not None and subject is not None:
            return (source, subject) if (source, subject) in self._waiting else None
        matches = (
            key
            for key in self._waiting
            if source in (None, key[0]) and subject in (None, key[1])
            if not isinstance(key[1], tuple)
        )
        return min(matches, key=lambda key: self._waiting[key][0][0], default=None)

    def probe(self, source: int | None, subject: Hashable) -> bool:
        self._collect()
        return self._match(source, subject) is not None

    def _take(self, source: int | None, subject: Hashable) -> tuple[Any, int, Hashable]:
        while (key := self._match(source, subject)) is None:
            self._await_more(source, subject)
        _, content = self._waiting[key].popleft()
        if not self._waiting[key]:
            del self._waiting[key]
        return content, *key

    def _await_more(self, source: int | None, subject: Hashable) -> None:
        if self._transport is None:
            raise DeadlockError(
                "spmd.receive() would wait for ever: outside a block there is only one worker, "
                "and it has sent itself no such message."
            )
        comm = self._link()
        with self.meter.waiting:
            if not comm.wait(_REPORT_AFTER_SECONDS):
                if isinstance(subject, tuple):
                    call = subject[1]
                else:
                    call = "receive()" if subject is None else f"receive(tag={subject!r})"
                comm.report_wait(source, call, self.counts)
                comm.wait(None)
        self._collect()

    def receive(self, source: int | None, subject: Hashable) -> tuple[Any, int, Hashable]:
        """Wait for a message, and return its value, source and subject.

        None matches any source, or any user's tag.
        """
        content, source, subject = self._take(source, subject)
        if not isinstance(subject, tuple):
            self.counts.balance[source, self.rank, subject] -= 1
        return (content() if callable(content) else unpack(content)), source, subject

    def receive_payload(self, source: int, subject: Subject) -> Payload:
        payload: Payload = self._take(source, subject)[0]
        return payload
