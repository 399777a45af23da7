"""The owner's lines to its workers: the controller for requests, a mailbox for large values."""

import pickle
import socket
import weakref
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import zmq

from pool._client.connection import HeadConnection
from pool._protocol.blocks import Block, Done, Forget, Ping, Slot, Waiting, encode_request
from pool._protocol.control import WorkerInfo, WorkerState
from pool._transport.addresses import Peer
from pool._transport.mailbox import Mailbox, Payload
from pool._transport.shared_memory import memory_domain
from pool._transport.sockets import LOOPBACK, POOL_FRAME, Socket, connect, new_socket, waiting

_NOT_JOINED = WorkerInfo("", WorkerState.STARTING)


class Listener(Protocol):
    """Hears the workers' output and answers, on the I/O thread."""

    block: int

    def answered(self, rank: int, answer: Done | Waiting) -> None: ...
    def delivered(self, rank: int, payload: Payload) -> None: ...
    def printed(self, rank: int, kind: str, content: Any) -> None: ...
    def state_changed(self) -> None: ...


class _Pickled:
    """Arrives as `value`, which is pickled once however many workers get it."""

    def __init__(self, value: object) -> None:
        self.value = value
        self._data = pickle.dumps(value, 5)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self._data,)


class Workers:
    """Sends requests to the workers, and sorts their answers.

    A worker is known by its engine's identity, so its replacement is a stranger.
    """

    def __init__(self, head: HeadConnection, between_blocks: Listener) -> None:
        self.head = head
        self.between_blocks = self.listener = between_blocks
        self.busy: set[str] = set()
        # By block. An answer can come long after its block has stopped being the listener.
        self.awaited: dict[int, Listener] = {}
        self._comm_used_in = 0
        self._peers: tuple[object, dict[int, Peer]] = (None, {})
        self._context: _Pickled | None = None
        self._reached: set[str] = set()
        self._ranks: dict[str, int] = {}
        self._slots: dict[weakref.ref[object], tuple[str, Slot]] = {}
        self._released: deque[weakref.ref[object]] = deque()
        self._mux: Socket | None = None
        own = Peer("the notebook", head.address, 0, memory_domain(socket.gethostname()))
        self.mailbox = Mailbox(head.keys, own, head.record.listen)
        head.read(self.mailbox.socket, self._from_mailbox)
        head.on_output.append(self._printed)
        head.on_status.append(self._state_changed)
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
        """Whether that worker can take a block now."""
        worker = self.info(rank)
        is_reached = worker.is_ready and worker.identity in self._reached
        return is_reached and worker.identity not in self.busy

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

    def forget(self, identities: Iterable[str], order: Forget) -> None:
        for identity in identities:
            self.head.call_soon(partial(self.send, identity, order))

    def free_with(self, entry: object, identity: str, slot: Slot) -> None:
        """Free `slot` on its worker when `entry` is collected."""
        # The callback runs no Python code, where an interrupt would be printed and lost.
        self._slots[weakref.ref(entry, self._released.append)] = identity, slot

    # For the I/O thread

    def send(self, identity: str, request: Ping | Forget | Block) -> None:
        assert self._mux is not None
        if isinstance(request, Block):
            self.busy.add(identity)
            request.comm_used_in = self._comm_used_in
            if request.context is not None:
                if self._context is None or self._context.value is not request.context:
                    self._context = _Pickled(request.context)
                request = replace(request, context=self._context)  # type: ignore[arg-type]
        self._mux.send_multipart([identity.encode(), POOL_FRAME, encode_request(request)])

    def send_releases(self) -> None:
        slots = defaultdict(list)
        while self._released:
            identity, slot = self._slots.pop(self._released.popleft())
            slots[identity].append(slot)
        for identity, own in slots.items() if not self.head.is_closed else ():
            self.send(identity, Forget([], own))

    def _state_changed(self) -> None:
        welcome = self.head.welcome
        if self.head.is_closed:
            self.mailbox.close()
        elif welcome is not None and not welcome.refused:
            if self._mux is None:
                self._mux = new_socket(zmq.DEALER)
                connect(self._mux, self.head.keys, LOOPBACK, welcome.client_info["mux"])
                self.head.read(self._mux, self._from_workers)
            known, self._ranks = (
                self._ranks,
                {
                    info.identity: rank
                    for rank, info in self.head.status.workers.items()
                    if info.identity
                },
            )
            self._reached &= self._ranks.keys()
            self.busy &= self._ranks.keys()
            if known.keys() - self._ranks.keys():
                self.mailbox.keep_only(list(self.peers().values()))
            for identity in self._ranks.keys() - known.keys():
                self._ping(identity, 0.005)
        self.listener.state_changed()

    def _ping(self, identity: str, seconds: float) -> None:
        if identity in self._ranks and identity not in self._reached:
            self.send(identity, Ping(identity))
            self.head.call_later(seconds, partial(self._ping, identity, min(seconds * 1.5, 2)))

    def _from_workers(self) -> None:
        assert self._mux is not None
        for sender, _, data in waiting(self._mux):
            identity, answer = sender.decode(), pickle.loads(data)
            if identity not in self._ranks:
                continue
            if isinstance(answer, Ping):
                self._reached.add(identity)
                self.head.notify()
                continue
            if listener := self.awaited.get(answer.block):
                listener.answered(self._ranks[identity], answer)
            if isinstance(answer, Done) and answer.block:
                if answer.used_comm:
                    self._comm_used_in = max(self._comm_used_in, answer.block)
                self.busy.discard(identity)
                self.head.notify()

    def _from_mailbox(self) -> None:
        for (block, rank), payload in self.mailbox.receive():
            if block == self.listener.block:
                self.listener.delivered(rank, payload)

    def _printed(self, events: list[Any]) -> None:
        for rank, kind, content in events:
            self.listener.printed(rank, kind, content)
