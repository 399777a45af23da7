"""Taking in what comes with a block or a task: its payloads, and the variables that they hold."""

import contextlib
import importlib
from collections.abc import Callable
from typing import Any

from pool._protocol.work import FROM_NOTEBOOK, RESULT, Done, Forget, Inputs, Mail, Parcel, Stored
from pool._transport.mailbox import SMALL_BYTES, Payload, explain_loss, raise_if_lost, size_of
from pool._transport.pieces import Joiner
from pool._transport.shared_memory import Segment, remember_digest
from pool._worker.environment import EnvironmentSync
from pool._worker.inbox import WorkerTransport
from pool._worker.notebook import Notebook
from pool._worker.variables import VariableStore

_MOST_SEGMENTS = 64  # each holds descriptors


class InputLoader:
    """Collects and loads the inputs of some work. `doing` names the step, for an error."""

    def __init__(
        self,
        rank: int,
        store: VariableStore,
        transport: WorkerTransport,
        notebook: Notebook,
        environment: EnvironmentSync,
    ) -> None:
        self.doing = ""
        self._rank = rank
        self._store = store
        self._transport = transport
        self._notebook = notebook
        self._environment = environment
        self._joiner = Joiner(transport.peer.host)
        # Each makes a copy of some `Stored` buffers that a task may change.
        self._kept: dict[int, Callable[[], Payload]] = {}

    def collect(self, parcel: Parcel, done: Done) -> Payload:
        """A parcel's payload, once it has come."""
        self.doing = "receiving variables"
        if parcel.content is None:
            return self._await_and_forward(parcel, done.id)
        payload = []
        for part in parcel.content:
            payload += self._open(part) if isinstance(part, Stored) else [memoryview(part)]
        if parcel.pieces > 1:
            payload[: parcel.pieces] = [memoryview(b"".join(payload[: parcel.pieces]))]
        return payload

    def _await_and_forward(self, parcel: Parcel, work: int) -> Payload:
        payload = self._transport.await_parcel(work, parcel.name)
        if ranks := parcel.forward.get(self._rank):
            neighbours = [self._notebook.context.peers[rank] for rank in ranks]
            with self._transport.shielded():
                label = (work, FROM_NOTEBOOK, parcel.name)
                self._transport.mailbox.send(neighbours, label, payload)
        return payload

    def take_mail(self, mail: Mail) -> None:
        """A worker gets one parcel's pieces at a time, and one stored value's."""
        if (payload := self._joiner.add(bool(mail.work), mail.piece)) is None:
            return
        if isinstance(mail.subject, str):
            self._transport.add_parcel(mail.work, mail.subject, payload)
        else:
            self._kept[mail.subject] = _copier(payload, maps=len(self._kept) < _MOST_SEGMENTS)

    def stored(self, number: int) -> Payload:
        return self._kept[number]()

    def _open(self, stored: Stored) -> Payload:
        try:
            buffers = (
                self.stored(stored.number) if stored.handle is None else stored.handle.attach()
            )
        except (MemoryError, OSError) as error:
            raise explain_loss(error, self._transport.peer.host) from None
        raise_if_lost(buffers)
        for buffer, digest in zip(buffers, stored.digests, strict=True):
            remember_digest(buffer, digest)
        return buffers

    def forget(self, order: Forget) -> None:
        self._store.forget(order)
        for number in order.stored:
            self._kept.pop(number, None)

    def reload_edited(self) -> None:
        self.doing = "reloading an edited module"
        self._environment.reload_edited()

    def load(self, inputs: Inputs, payloads: list[Payload], done: Done) -> Any:
        """Put the variables in the namespace. Returns the parcel named RESULT, if there is one."""
        store, call = self._store, None
        self.doing = "repeating an earlier cell's import"
        for statement in inputs.replays:
            with contextlib.suppress(ImportError):  # the cell may have tried several
                exec(statement, store.namespace)
        self.doing = "binding Composites"
        store.bind(inputs.composites)
        for parcel, payload in zip(inputs.parcels, payloads, strict=True):
            if parcel.name == RESULT:
                self.doing = "loading the function and its arguments"
                call = store.load(parcel, payload)
                continue
            what = f"`{parcel.name}`" if parcel.name.isidentifier() else "classes"
            self.doing = f"loading the notebook's {what}"
            try:
                store.assign(parcel, store.load(parcel, payload))
                done.loaded.append(parcel.name)
            except Exception:
                store.drop(parcel.name)
                if not parcel.optional:
                    raise
        for module in inputs.imports:
            with contextlib.suppress(ImportError):  # only a guess; a real need fails by itself
                importlib.import_module(module)
        return call


def _copier(buffers: Payload, *, maps: bool) -> Callable[[], Payload]:
    if maps and size_of(buffers) >= SMALL_BYTES:
        with contextlib.suppress(OSError):
            segment = Segment(buffers)
            return lambda: segment.handle.attach()
    return lambda: type(buffers)(memoryview(bytearray(buffer)) for buffer in buffers)
