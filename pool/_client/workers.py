"""The owner's ways to its workers: the head for requests and answers, a mailbox for large data."""

import errno
import itertools
import socket
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any, Protocol

from msgspec.structs import replace

from pool._client.connection import HeadConnection
from pool._common.errors import TransferError
from pool._protocol.control import Deliver, WorkerInfo, WorkerState
from pool._protocol.work import (
    FIRST_TASK_ID,
    FROM_NOTEBOOK,
    Block,
    Done,
    Forget,
    Mail,
    Ping,
    Put,
    Reached,
    ResultPiece,
    Slot,
    Waiting,
    Work,
    decode_answer,
    encode_answer,
    encode_request,
)
from pool._transport.addresses import Peer
from pool._transport.mailbox import Mailbox, Payload, in_place_of_lost
from pool._transport.pieces import Joiner, cut
from pool._transport.shared_memory import memory_domain
from pool._transport.sockets import LOOPBACK

_NOT_JOINED = WorkerInfo("", WorkerState.STARTING)
# In place of an identity: all the workers that there are by then.
EVERY_WORKER = "*"
_TASK_EVENTS = frozenset({"started", "lost", "recalled", "dropped", "kept"})


def _never_read(block: int) -> Done:
    return Done(block, interrupted=True, was_read=False)


class Listener(Protocol):
    """Hears the answers to some work, on the I/O thread."""

    def answered(self, rank: int, answer: Done | Waiting | Reached, result: Payload) -> None: ...


class Printer(Protocol):
    """Hears the workers' output, on the I/O thread."""

    def printed(self, rank: int, kind: str, content: Any) -> None: ...


class Workers:
    """Sends requests to the workers, and sorts their answers.

    A worker is known by its engine's identity, so its replacement is a stranger.
    """

    def __init__(self, head: HeadConnection, between_blocks: Printer) -> None:
        self.head = head
        self.between_blocks = self.printer = between_blocks
        self.busy: set[str] = set()  # with a block
        # By the work's id. A block's answer can come long after the notebook has stopped waiting.
        self.awaited: dict[int, Listener] = {}
        self.on_block_end: Callable[[], None] = lambda: None
        self.on_task_event: Callable[[int, str, Any], None] = lambda rank, kind, content: None
        self.on_put: Callable[[int, Put], None] = lambda rank, put: None
        # By kind, for the events among the output that are not to be printed.
        self.on_event: dict[str, Callable[[int, Any], None]] = {
            "returned": lambda rank, block: self._done(rank, _never_read(block), []),
            "carried": lambda rank, folder: None,
        }
        self._comm_used_in = 0
        self._task_ids = itertools.count(1)
        self._peers: tuple[object, dict[int, Peer]] = (None, {})
        self._contexts: dict[str, bytes] = {}  # the latest that each worker has
        self._reached: set[str] = set()
        self._ranks: dict[str, int] = {}
        self._found: set[str] = set()  # the first that this owner saw
        self._slots: dict[weakref.ref[object], tuple[str, Slot]] = {}
        self._released: deque[weakref.ref[object]] = deque()
        self._outgoing: list[tuple[dict[int, str], bytes]] = []
        # By id and rank: an answer or its mailed result, whichever has come first.
        self._halves: dict[tuple[int, int], Done | Payload] = {}
        self._joiner = Joiner("the notebook")
        domain = None if head.is_far else memory_domain(socket.gethostname())
        own = Peer("the notebook", head.address, 0, domain)
        self.mailbox = Mailbox(head.keys, own, LOOPBACK if head.is_far else head.record.listen)
        head.read(self.mailbox.socket, self._from_mailbox)
        head.on_output.append(self._from_head)
        head.on_status.append(self._state_changed)
        head.on_tick.append(self._check_halves)
        # A kernel that exits clears its variables, and a kept pool must not follow suit.
        if not head.record.keep:
            head.on_tick.append(self.send_releases)

    def info(self, rank: int) -> WorkerInfo:
        return self.head.status.workers.get(rank, _NOT_JOINED)

    def identity(self, rank: int) -> str:
        return self.info(rank).identity

    def holds(self, rank: int, identity: str) -> bool:
        """Whether that very worker is still there."""
        return self.info(rank).is_still(identity)

    def is_free(self, rank: int) -> bool:
        """Whether that worker is ready, and runs neither a block nor an earlier owner's work."""
        worker = self.info(rank)
        is_reached = worker.is_ready and worker.identity in self._reached
        return is_reached and worker.identity not in self.busy

    def is_occupied(self, rank: int) -> bool:
        """Whether it runs a block or an earlier owner's work, and is not merely new."""
        identity = self.identity(rank)
        return not self.is_free(rank) and (identity in self.busy or identity in self._found)

    def entries_on(self, identities: Collection[str]) -> list[object]:
        """The Composites' entries that those workers hold."""
        found = (ref() for ref, (name, _) in list(self._slots.items()) if name in identities)
        return [entry for entry in found if entry is not None]

    def peers(self) -> dict[int, Peer]:
        """Each worker's mailbox, by rank. The caller must not change it."""
        workers, (read_from, peers) = self.head.status.workers, self._peers
        if workers is not read_from:
            once: dict[object, Any] = {}  # a pickle then holds each host's strings once
            peers = {
                rank: Peer(*(once.setdefault(field, field) for field in info.peer))
                for rank, info in workers.items()
                if info.peer
            }
            self._peers = workers, peers
        return peers

    def new_task_id(self) -> int:
        """An id for work that is no block, which no earlier owner has used."""
        assert self.head.welcome is not None
        return FIRST_TASK_ID + (self.head.welcome.epoch << 40) + next(self._task_ids)

    def forget(self, identities: Iterable[str], order: Forget) -> None:
        if identities := list(identities):
            self.head.call_soon(partial(self.send, identities, order))

    def free_with(self, entry: object, identity: str, slot: Slot) -> None:
        """Free `slot` on its worker when `entry` is collected."""
        # The callback runs no Python code, where an interrupt would be printed and lost.
        self._slots[weakref.ref(entry, self._released.append)] = identity, slot

    # For the I/O thread

    def send(self, identities: Iterable[str], request: Forget | Work) -> None:
        """Send a request. All that are sent in one turn of the thread go as one message."""
        if workers := {self._ranks[name]: name for name in identities if name in self._ranks}:
            if not self._outgoing:
                self.head.call_soon(self._flush)
            self._outgoing.append((workers, encode_request(request)))

    def mail(self, ranks: list[int], block: int, name: str, payload: Payload) -> None:
        """Send a block's large parcel. Through the head, it crosses to the pool once."""
        if not self.head.is_far:
            peers = [self.peers()[rank] for rank in ranks]
            self.mailbox.send(peers, (block, FROM_NOTEBOOK, name), payload)
            return
        self._flush()
        workers = {rank: self.identity(rank) for rank in ranks}
        for piece in cut(payload):
            request = encode_request(Mail(block, name, piece))
            self.head.send_now(Deliver([(workers, request)]), part_of=block)

    def _flush(self) -> None:
        requests, self._outgoing = self._outgoing, []
        if requests:
            self.head.send_now(Deliver(requests))

    def start(self, identities: list[str], work: Work, context: bytes) -> None:
        """Send work, with the notebook's `context` for those that have another."""
        if isinstance(work, Block):
            self.busy.update(identities)
            work.comm_used_in = self._comm_used_in
        if behind := [name for name in identities if self._contexts.get(name) is not context]:
            self._contexts.update(dict.fromkeys(behind, context))
            self.send(behind, replace(work, context=context))
            identities = list({*identities}.difference(behind))
        self.send(identities, work)

    def send_releases(self) -> None:
        if not self._released or self.head.is_closed:
            return
        slots, alike = defaultdict(list), defaultdict(list)
        while self._released:
            identity, slot = self._slots.pop(self._released.popleft())
            for name in self._ranks if identity == EVERY_WORKER else [identity]:
                slots[name].append(slot)
        for identity, own in slots.items():
            alike[tuple(own)].append(identity)
        for same, identities in alike.items():
            self.send(identities, Forget(slots=list(same)))

    def _state_changed(self) -> None:
        welcome = self.head.welcome
        if self.head.is_closed:
            self.mailbox.close()
        elif welcome is not None and not welcome.refused:
            known, workers = self._ranks, self.head.status.workers
            self._ranks = {info.identity: rank for rank, info in workers.items() if info.identity}
            self._found = self._found or set(self._ranks)
            if gone := known.keys() - self._ranks.keys():
                self._drop({identity: known[identity] for identity in gone})
            elif any(info.awaits_job for info in workers.values()):
                self.mailbox.keep_only([w.peer for w in workers.values() if w.is_ready and w.peer])
            self.send(self._ranks.keys() - known.keys(), Ping(id=FIRST_TASK_ID + welcome.epoch))

    def _drop(self, gone: Mapping[str, int]) -> None:
        self._reached -= gone.keys()
        self.busy -= gone.keys()
        for identity in gone:
            self._contexts.pop(identity, None)
        ranks = set(gone.values())
        self._halves = {key: half for key, half in self._halves.items() if key[1] not in ranks}
        self.mailbox.keep_only(list(self.peers().values()))

    def _from_head(self, events: list[Any]) -> None:
        for rank, kind, content in events:
            if kind == "answer":
                self._hear(rank, content)
            elif kind in _TASK_EVENTS:
                if kind == "started":  # so it is free of all earlier work
                    self._reached.add(self.identity(rank))
                self.on_task_event(rank, kind, content)
            elif handler := self.on_event.get(kind):
                handler(rank, content)
            else:
                self.printer.printed(rank, kind, content)

    def _hear(self, rank: int, data: bytes) -> None:
        if (identity := self.identity(rank)) not in self._reached:
            # Until it answers the ping, it speaks to an earlier owner.
            assert self.head.welcome is not None
            if data == encode_answer(Done(FIRST_TASK_ID + self.head.welcome.epoch)):
                self._reached.add(identity)
                self.head.notify()
            return
        match answer := decode_answer(data):
            case Put():
                self.on_put(rank, answer)
            case ResultPiece(work, piece):
                if work in self.awaited and (whole := self._joiner.add(rank, piece)) is not None:
                    self._join(work, rank, whole)
            case Done(is_mailed=True):
                self._join(answer.id, rank, answer)
            case Done():
                self._done(rank, answer, [memoryview(buffer) for buffer in answer.result or ()])
            case _ if listener := self.awaited.get(answer.id):
                listener.answered(rank, answer, [])

    def _from_mailbox(self) -> None:
        for (work, _, rank), payload in self.mailbox.receive():
            if work in self.awaited:
                self._join(work, rank, payload)

    def _join(self, work: int, rank: int, half: Done | Payload) -> None:
        other = self._halves.pop((work, rank), None)
        if isinstance(half, Done) and (isinstance(other, list) or work not in self.awaited):
            self._done(rank, half, other if isinstance(other, list) else [])
        elif isinstance(other, Done) and isinstance(half, list):
            self._done(rank, other, half)
        else:
            self._halves[work, rank] = half
            if isinstance(half, Done):
                self.on_task_event(rank, "mailed", work)

    def _check_halves(self) -> None:
        """Stop waiting for results that are no longer wanted, or that cannot come."""
        for (work, rank), half in list(self._halves.items()):
            if work not in self.awaited:
                del self._halves[work, rank]
            elif isinstance(half, Done) and not self.head.is_far:
                try:
                    self.mailbox.require_spare_files()
                except TransferError:
                    lost = in_place_of_lost(OSError(errno.EMFILE, ""), self.mailbox.peer.host)
                    self._join(work, rank, lost)

    def _done(self, rank: int, done: Done, result: Payload) -> None:
        self._joiner.drop(rank)
        identity = self.identity(rank)
        if not done.was_read:
            self._contexts.pop(identity, None)
        if listener := self.awaited.get(done.id):
            listener.answered(rank, done, result)
        if 0 < done.id < FIRST_TASK_ID:
            if done.used_comm:
                self._comm_used_in = max(self._comm_used_in, done.id)
            self.busy.discard(identity)
            self.head.notify()
