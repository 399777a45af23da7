"""A worker's mailbox, sorted by block."""

import pickle
import select
import sys
import traceback
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import zmq

from pool._common.frames import Frame
from pool._protocol.work import FROM_NOTEBOOK, TO_NOTEBOOK, Block, ClientEnvironment, Done, Waiting
from pool._spmd.communicator import MessageCounts
from pool._transport.addresses import Peer
from pool._transport.local_pipe import MOST_BYTES, Pipe
from pool._transport.mailbox import Mailbox, Payload, in_one_piece, size_of
from pool._worker.interrupts import Interrupts

_LOOK_MILLISECONDS = 1000


class WorkerTransport:
    """Carries a block's messages between its ranks, and reports long waits."""

    def __init__(
        self, mailbox: Mailbox, interrupts: Interrupts, report: Callable[[Waiting], None]
    ) -> None:
        self.mailbox = mailbox
        self.peer = mailbox.peer
        self._interrupts = interrupts
        self._report = report
        self._poller = zmq.Poller()
        self._poller.register(mailbox.socket, zmq.POLLIN)
        if sys.platform == "win32":  # where a signal does not end a poll
            self._poller.register(interrupts.orders.fileno(), zmq.POLLIN)
        self._block = 0
        self._finished = 0
        # A quicker rank's messages can arrive before their block does.
        self._messages: dict[int, list[tuple[Any, Payload]]] = {}
        self._parcels: dict[tuple[int, Any], Payload] = {}
        self._context: ClientEnvironment | None = None

    def begin(self, block: Block, context: ClientEnvironment) -> None:
        self._block = block.id
        self._drop_up_to(block.id - 1)
        # The notebook collects all that is sent to it, perhaps after the next work has begun.
        self.mailbox.recall_segments(lambda label: label[1] != TO_NOTEBOOK)
        if context is not self._context:
            self._context = context
            self._meet(context)

    def _meet(self, context: ClientEnvironment) -> None:
        """Take note of who is in the pool now."""
        self.mailbox.keep_only([context.notebook, *context.peers.values()])

    def finish(self, done: Done) -> None:
        self._drop_up_to(done.id)

    def _drop_up_to(self, block: int) -> None:
        self._finished = block
        self._messages = {key: kept for key, kept in self._messages.items() if key > block}
        self._parcels = {key: kept for key, kept in self._parcels.items() if key[0] > block}

    def add_parcel(self, block: int, name: str, payload: Payload) -> None:
        self._parcels[block, name] = payload

    def pump(self) -> None:
        for label, payload in self.mailbox.receive():
            work, source, subject = label
            if work <= self._finished:
                continue
            if source == FROM_NOTEBOOK:
                self._parcels[work, subject] = payload
            else:
                self._file(label, payload)

    def _file(self, label: Any, payload: Payload) -> None:
        self._messages.setdefault(label[0], []).append((label, payload))

    def await_parcel(self, work: int, name: str) -> Payload:
        while (work, name) not in self._parcels:
            if not self._poller.poll(_LOOK_MILLISECONDS):
                self.mailbox.require_spare_files()
            with self._interrupts:
                self.pump()
        return self._parcels.pop((work, name))

    def shielded(self) -> Interrupts:
        return self._interrupts

    def send(
        self, peers: Sequence[Peer], label: object, payload: Payload, reached: list[Peer]
    ) -> None:
        self.mailbox.send(peers, label, payload, reached.append)

    def take(self, block: int) -> list[tuple[Any, Payload]]:
        self.pump()
        return self._messages.pop(block, [])

    def wait(self, seconds: float | None) -> bool:
        timeout = None if seconds is None else int(seconds * 1000)
        return self._block in self._messages or bool(self._poller.poll(timeout))

    def report_wait(self, source: int | None, call: str, counts: MessageCounts) -> None:
        self.mailbox.require_spare_files()
        stack = traceback.extract_stack()
        frames = [Frame(f.filename, f.lineno or 0, f.name, f.line or "") for f in stack]
        self._report(Waiting(self._block, source, call, counts, frames))


class NearbyTransport(WorkerTransport):
    """Sends a block's small messages through pipes to the workers on the same host.

    What does not fit takes the mailbox, and neither way may overtake the other. So a message in a
    pipe says how many its sender has put in that mailbox, and is held until they have come. And
    the pipe is read before each message from the mailbox is filed, since what was written earlier
    is in it by then.
    """

    def __init__(
        self, mailbox: Mailbox, interrupts: Interrupts, report: Callable[[Waiting], None]
    ) -> None:
        super().__init__(mailbox, interrupts, report)
        self._pipe = Pipe()
        self.peer = self.peer._replace(pipe=self._pipe.address)
        # Asking ZeroMQ whether it has a message costs more than a message through a pipe. Its
        # descriptor is quick to ask, but tells only of what came since it was last emptied.
        self._mailbox_is_empty = False
        self._watch_mailbox, self._watch_both = select.poll(), select.poll()
        self._watch_mailbox.register(mailbox.socket.fileno(), select.POLLIN)
        self._watch_both.register(mailbox.socket.fileno(), select.POLLIN)
        self._watch_both.register(self._pipe.fd, select.POLLIN)
        self._mailed: Counter[Peer] = Counter()
        # By block and source.
        self._came_by_mail: Counter[tuple[int, int]] = Counter()
        self._held: dict[tuple[int, int], deque[tuple[int, Any, Payload]]] = defaultdict(deque)

    def begin(self, block: Block, context: ClientEnvironment) -> None:
        super().begin(block, context)
        self._mailed.clear()

    def _meet(self, context: ClientEnvironment) -> None:
        super()._meet(context)
        self._pipe.keep_only({peer.pipe for peer in context.peers.values()})

    def _drop_up_to(self, block: int) -> None:
        for by_sender in (self._came_by_mail, self._held):
            for key in [key for key in by_sender if key[0] <= block]:
                del by_sender[key]
        super()._drop_up_to(block)

    def send(
        self, peers: Sequence[Peer], label: object, payload: Payload, reached: list[Peer]
    ) -> None:
        if size_of(payload) < MOST_BYTES:
            data = in_one_piece(label, payload)
            if len(data) <= MOST_BYTES:
                everyone, peers = peers, []
                for peer in everyone:
                    (reached if self._write(peer, data) else peers).append(peer)
        if peers:
            self.mailbox.send(peers, label, payload, partial(self._count_mailed, reached))

    def _count_mailed(self, reached: list[Peer], peer: Peer) -> None:
        self._mailed[peer] += 1
        reached.append(peer)

    def _write(self, peer: Peer, data: bytes) -> bool:
        return (
            peer.pipe is not None
            and self.mailbox.shares_memory(peer)
            and self._pipe.send(peer.pipe, self._mailed.get(peer, 0), data)
        )

    def await_parcel(self, work: int, name: str) -> Payload:
        self._mailbox_is_empty = False
        return super().await_parcel(work, name)

    def wait(self, seconds: float | None) -> bool:
        if self._block in self._messages or not self._mailbox_is_empty:
            return True
        return bool(self._watch_both.poll(None if seconds is None else seconds * 1000))

    def take(self, block: int) -> list[tuple[Any, Payload]]:
        if self._mailbox_is_empty and not self._watch_mailbox.poll(0):
            self._read_pipe()
            return self._messages.pop(block, [])
        return super().take(block)

    def pump(self) -> None:
        self._mailbox_is_empty = False
        super().pump()
        self._mailbox_is_empty = True
        self._read_pipe()

    def _read_pipe(self) -> None:
        for mailed, data in self._pipe.receive():
            label, buffers = pickle.loads(data)
            if label[0] <= self._finished:
                continue
            payload = [memoryview(buffer) for buffer in buffers]
            if mailed > self._came_by_mail.get(label[:2], 0):
                self._held[label[:2]].append((mailed, label, payload))
            else:
                super()._file(label, payload)

    def _file(self, label: Any, payload: Payload) -> None:
        self._read_pipe()
        super()._file(label, payload)
        self._came_by_mail[label[:2]] += 1
        held = self._held.get(label[:2])
        while held and held[0][0] <= self._came_by_mail[label[:2]]:
            super()._file(*held.popleft()[1:])
