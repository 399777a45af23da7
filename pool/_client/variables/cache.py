"""Which of the notebook's variables, and which of the cells' definitions, each worker holds."""

import itertools
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from pool._client.variables.composite import Composite, CompositeOwner
from pool._protocol.work import Forget

Namespace = dict[str, Any]
ABSENT = object()


def unused_name(name: str, namespace: Namespace) -> str:
    """`name`, or else `name_1` and so on. A Composite of a pool that is closed uses no name."""

    def is_free(candidate: str) -> bool:
        value = namespace.get(candidate, ABSENT)
        return value is ABSENT or (type(value) is Composite and value._owner.workers.head.is_closed)

    return next(
        filter(is_free, itertools.chain([name], (f"{name}_{n}" for n in itertools.count(1))))
    )


@dataclass
class CachedVariable:
    """A notebook value that workers have. Holding it keeps its id from being reused."""

    namespace: Namespace
    value: object
    fingerprint: bytes
    workers: set[str] = field(default_factory=set)
    parts: dict[int, object] = field(default_factory=dict)
    reads: frozenset[str] = frozenset()  # by functions that cells may have put into it
    known_as: str = ""  # its name in `namespace`, if it is held under another


@dataclass
class Definition:
    """An import, function or class from a cell. It hides `hidden`, the notebook's own."""

    namespace: Namespace
    hidden: object
    workers: set[str] = field(default_factory=set)
    ranks: set[int] = field(default_factory=set)  # where it was made, if those workers are gone
    reads: frozenset[str] = frozenset()
    imports: tuple[str, ...] = ()  # statements that would make it again


class VariableCache:
    """Remembers what each worker holds, so that a value is sent once."""

    def __init__(self, owner: CompositeOwner) -> None:
        self.owner = owner
        self.held: dict[str, CachedVariable] = {}
        self.definitions: dict[str, Definition] = {}
        self._composites: dict[str, tuple[Namespace, weakref.ref[Composite]]] = {}

    def drop(self, names: Iterable[str]) -> None:
        if names := list(names):
            for name in names:
                for table in (self.held, self.definitions, self._composites):
                    table.pop(name, None)
            workers = self.owner.workers
            workers.forget(map(workers.identity, workers.peers()), Forget(names))

    def drop_stale(self) -> None:
        """Have the workers forget each name that the notebook has rebound or deleted."""
        stale = [
            n
            for n, h in self.held.items()
            if h.namespace.get(h.known_as or n, ABSENT) is not h.value
        ]
        stale += [
            n for n, d in self.definitions.items() if d.namespace.get(n, d.hidden) is not d.hidden
        ]
        stale += [n for n, (ns, ref) in self._composites.items() if ns.get(n, ABSENT) is not ref()]
        self.drop(stale)

    def release(self, name: str, identity: str) -> None:
        """Note that the worker's `name` is no longer what was sent."""
        for record in (self.held.get(name), self.definitions.get(name)):
            if record is not None:
                record.workers.discard(identity)

    def define(
        self, name: str, namespace: Namespace, rank: int, reads: frozenset[str], imports: list[str]
    ) -> None:
        identity = self.owner.workers.identity(rank)
        self.release(name, identity)
        fresh = Definition(namespace, namespace.get(name, ABSENT))
        definition = self.definitions.setdefault(name, fresh)
        definition.reads = reads | (definition.reads if definition.workers else frozenset())
        definition.imports = tuple(imports)
        definition.workers.add(identity)
        definition.ranks.add(rank)

    def note_composite(self, name: str, namespace: Namespace, composite: Composite) -> None:
        self._composites[name] = (namespace, weakref.ref(composite))

    def bind(self, name: str, namespace: Namespace, composite: Composite) -> None:
        """Make `name` a Composite. Workers without an entry lose what they had by that name."""
        workers = self.owner.workers
        others = [workers.identity(r) for r in workers.peers() if r not in composite._entries]
        workers.forget(others, Forget([name]))
        self.held.pop(name, None)
        self.definitions.pop(name, None)
        self.note_composite(name, namespace, composite)
        namespace[name] = composite
