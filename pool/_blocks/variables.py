"""Which of the notebook's variables each worker holds, and what a block must send."""

import sys
import types
import weakref
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pool._blocks.composite import Composite, Holder
from pool._blocks.packing import Packed
from pool._comm.definitions import imported_submodules
from pool._comm.mailbox import Payload
from pool._errors import PoolClosedError, PoolError, TransferError
from pool._protocol import RESULT, Forget, Parcel, inline

Namespace = dict[str, Any]
_ABSENT = object()


@dataclass
class Held:
    """A notebook value that workers have. Holding it keeps its id from being reused."""

    namespace: Namespace
    value: object
    fingerprint: bytes
    workers: set[str] = field(default_factory=set)
    parts: dict[int, object] = field(default_factory=dict)


@dataclass
class Definition:
    """An import, function or class from a cell. It hides `hidden`, the notebook's own."""

    namespace: Namespace
    hidden: object
    workers: set[str]
    reads: frozenset[str]


class Holdings:
    def __init__(self, holder: Holder) -> None:
        self.holder = holder
        self.held: dict[str, Held] = {}
        self.definitions: dict[str, Definition] = {}
        self._composites: dict[str, tuple[Namespace, weakref.ref[Composite]]] = {}

    def drop(self, names: Iterable[str]) -> None:
        if names := list(names):
            for name in names:
                for table in (self.held, self.definitions, self._composites):
                    table.pop(name, None)
            workers = self.holder.workers
            workers.forget(map(workers.identity, workers.peers()), Forget(names, []))

    def drop_stale(self) -> None:
        """Workers forget each name that the notebook has rebound or deleted."""
        stale = [n for n, h in self.held.items() if h.namespace.get(n, _ABSENT) is not h.value]
        stale += [
            n for n, d in self.definitions.items() if d.namespace.get(n, d.hidden) is not d.hidden
        ]
        stale += [n for n, (ns, ref) in self._composites.items() if ns.get(n, _ABSENT) is not ref()]
        self.drop(stale)

    def release(self, name: str, identity: str) -> None:
        """That worker's `name` is no longer what it was."""
        for record in (self.held.get(name), self.definitions.get(name)):
            if record is not None:
                record.workers.discard(identity)

    def define(self, name: str, namespace: Namespace, identity: str, reads: frozenset[str]) -> None:
        self.release(name, identity)
        hidden = namespace.get(name, _ABSENT)
        definition = self.definitions.setdefault(name, Definition(namespace, hidden, set(), reads))
        definition.reads = reads | (definition.reads if definition.workers else frozenset())
        definition.workers.add(identity)

    def note_composite(self, name: str, namespace: Namespace, composite: Composite) -> None:
        self._composites[name] = (namespace, weakref.ref(composite))

    def bind(self, name: str, namespace: Namespace, composite: Composite) -> None:
        """`name` becomes a Composite. Workers without an entry lose what they had by that name."""
        workers = self.holder.workers
        others = [workers.identity(r) for r in workers.peers() if r not in composite._entries]
        workers.forget(others, Forget([name], []))
        self.held.pop(name, None)
        self.definitions.pop(name, None)
        self.note_composite(name, namespace, composite)
        namespace[name] = composite


class Shipment:
    """What one block must send so that its workers have the names that it uses."""

    def __init__(
        self, holdings: Holdings, namespace: Namespace, identities: Mapping[int, str]
    ) -> None:
        self.parcels: list[tuple[list[int], Parcel, Payload]] = []
        self.composites: dict[str, Composite] = {}
        self.unsent: dict[str, str] = {}  # why, for names that the block may not even need
        self.reads: set[str] = set()  # by the functions that the block can reach
        self._holdings = holdings
        self._namespace = namespace
        self._identities = identities
        self._seen: set[str] = set()
        self._modules: list[str] = []
        self._mentions: set[str] = set()
        self._sending: dict[str, set[str]] = defaultdict(set)
        self._checked: dict[str, Packed] = {}
        self._queue: list[tuple[str, str | None]] = []  # a name, and what needs it
        self._keep_alive: list[Composite] = []

    def add_names(self, needs: Iterable[str], wants: Iterable[str], mentions: set[str]) -> None:
        self._mentions |= mentions
        self._queue += [(name, None) for name in sorted(wants)]
        self._queue += [(name, "") for name in sorted(needs)]
        self._drain()

    def add_call(self, call: object, what: str, *, follow: bool = True) -> None:
        """With `follow`, the names that it reads go too."""
        packed = self._pack(call, what)
        if follow:
            self._follow(packed, "the function")
            self._drain()
        self._ship(RESULT, call, packed, None, list(self._identities))

    def imports(self) -> list[str]:
        return [sub for name in self._modules for sub in imported_submodules(name, self._mentions)]

    def _drain(self) -> None:
        while self._queue:
            self._queue.sort(key=lambda item: item[1] is not None)  # those needed come first
            name, user = self._queue.pop()
            if name not in self._seen:
                self._seen.add(name)
                try:
                    self._add(name, user)
                except PoolError as error:
                    if user is not None:
                        raise
                    self.unsent[name] = str(error)
                    self._holdings.drop([name])

    def _add(self, name: str, user: str | None) -> None:
        ranks = list(self._identities)
        if definition := self._holdings.definitions.get(name):
            ranks = [rank for rank in ranks if self._identities[rank] not in definition.workers]
            self._want(definition.reads)
        value = self._namespace.get(name, _ABSENT)
        if not ranks or value is _ABSENT or _belongs_to_the_shell(name, value):
            return
        what = f"`{name}`" + (f", which {user} uses," if user else "")
        if isinstance(value, Composite):
            self._admit(value, what)
            self.composites[name] = value
            self._holdings.note_composite(name, self._namespace, value)
            return
        if isinstance(value, types.ModuleType):
            self._modules.append(value.__name__)
        packed = self._checked.pop(name, None) or self._pack(value, what)
        held = self._refresh(name, value, packed)
        self._follow(packed, None if user is None else f"`{name}`")
        if lacking := [rank for rank in ranks if self._identities[rank] not in held.workers]:
            self._ship(name, value, packed, held, lacking)

    def _want(self, names: Iterable[str]) -> None:
        self.reads.update(names)
        self._queue += [(name, None) for name in names]

    def _follow(self, packed: Packed, user: str | None) -> None:
        self._mentions |= packed.mentions
        self.reads |= packed.reads
        self._queue += [(name, user) for name in sorted(packed.reads)]

    def _admit(self, composite: Composite, what: str) -> None:
        if composite._holder is not self._holdings.holder:
            raise PoolClosedError(
                f"{what} holds values from a pool that is closed. Run the cell that made it again."
            )
        self._keep_alive.append(composite)
        self._want(composite._reads)

    def _pack(self, value: object, what: str) -> Packed:
        try:
            packed = Packed(value, self._namespace, self._reduce_dask_array)
        except PoolError:
            raise
        except Exception as error:
            raise TransferError(
                f"{what} cannot be sent to the workers ({type(error).__name__}: {error}). "
                "Make it on the workers instead, or send only the data that they need."
            ) from None
        for composite in packed.composites:
            self._admit(composite, what)
        return packed

    def _reduce_dask_array(self, array: Any) -> Any:
        return self._holdings.holder.reduce_dask_array(array, list(self._identities))

    def _refresh(self, name: str, value: object, packed: Packed) -> Held:
        fingerprint = packed.fingerprint()
        held = self._holdings.held.get(name)
        if held is None or held.value is not value or held.fingerprint != fingerprint:
            if held is not None:
                self._holdings.holder.workers.forget(held.workers, Forget([name], []))
            held = self._holdings.held[name] = Held(self._namespace, value, fingerprint)
        return held

    def _is_unchanged(self, name: str, held: Held) -> bool:
        """Parts may be borrowed only from a variable that is as the workers got it."""
        if name in self._seen or name in self._checked:
            return True
        try:
            packed = self._pack(held.value, name)
        except PoolError:
            return False
        if packed.fingerprint() == held.fingerprint:
            self._checked[name] = packed
        return name in self._checked

    def _ship(
        self, name: str, value: object, first: Packed, held: Held | None, ranks: list[int]
    ) -> None:
        memo = first.memo()
        lenders = {
            other: shared
            for other, lender in list(self._holdings.held.items())
            if other != name and (shared := lender.parts.keys() & memo.keys())
            if held is not None and self._is_unchanged(other, lender)
        }
        groups = defaultdict(list)
        for rank in ranks:
            groups[tuple(other for other in lenders if self._has(other, rank))].append(rank)
        for names, members in groups.items():
            borrowed = {part: other for other in names for part in lenders[other]}
            packed, places = first, {}
            if held is not None:
                packed = Packed(
                    value,
                    self._namespace,
                    self._reduce_dask_array,
                    [memo[part][1] for part in borrowed],
                )
                # What both picklings met is the value's own, and no by-product of pickling.
                again = packed.memo()
                places = {
                    p: again[p][0] for p in packed.shareable(again.keys() & memo.keys(), again)
                }
                held.parts |= {part: memo[part][1] for part in places}
            present = [(other, part) for part, other in borrowed.items()]
            parcel = Parcel(name, inline(packed.payload), present, places, [])
            self.parcels.append((members, parcel, packed.payload))
            self._sending[name].update(self._identities[rank] for rank in members)

    def _has(self, name: str, rank: int) -> bool:
        identity = self._identities[rank]
        return identity in self._holdings.held[name].workers or identity in self._sending[name]


def _belongs_to_the_shell(name: str, value: object) -> bool:
    """Each worker has its own `spmd`, `open`, `exit` and `get_ipython`."""
    if name == "spmd" or (name.startswith("__") and name.endswith("__")):
        return True
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    own = name in ("open", "exit", "quit", "get_ipython")
    return own and shell is not None and shell.user_ns_hidden.get(name) is value
