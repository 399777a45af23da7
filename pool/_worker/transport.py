"""A worker's mailbox, sorted by block."""

import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import zmq

from pool._comm.mailbox import Mailbox, Payload, Peer
from pool._comm.messages import Ledger
from pool._frames import Frame
from pool._protocol import NOTEBOOK, Block, Done, Waiting
from pool._worker.interrupts import Interrupts

_LOOK_MILLISECONDS = 1000


class WorkerTransport:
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
        self._parcels: dict[tuple[int, str], Payload] = {}

    def begin(self, block: Block, peers: Sequence[Peer] | None) -> None:
        self._block = block.id
        self._drop_up_to(block.id - 1)
        self.mailbox.recall_segments()
        if peers is not None:
            self.mailbox.keep_only(peers)

    def finish(self, done: Done) -> None:
        self._drop_up_to(done.block)

    def _drop_up_to(self, block: int) -> None:
        self._finished = block
        self._messages = {key: kept for key, kept in self._messages.items() if key > block}
        self._parcels = {key: kept for key, kept in self._parcels.items() if key[0] > block}
        self.pump()

    def pump(self) -> None:
        for label, payload in self.mailbox.receive():
            block, source, subject = label
            if block <= self._finished:
                continue
            if source == NOTEBOOK:
                self._parcels[block, subject] = payload
            else:
                self._file(label, payload)

    def _file(self, label: Any, payload: Payload) -> None:
        self._messages.setdefault(label[0], []).append((label, payload))

    def await_parcel(self, name: str) -> Payload:
        while (self._block, name) not in self._parcels:
            if not self._poller.poll(_LOOK_MILLISECONDS):
                self.mailbox.require_spare_files()
            with self._interrupts:
                self.pump()
        return self._parcels.pop((self._block, name))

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

    def report_wait(self, source: int | None, call: str, ledger: Ledger) -> None:
        self.mailbox.require_spare_files()
        stack = traceback.extract_stack()
        frames = [Frame(f.filename, f.lineno or 0, f.name, f.line or "") for f in stack]
        with self._interrupts:
            self._report(Waiting(self._block, source, call, ledger, frames))
