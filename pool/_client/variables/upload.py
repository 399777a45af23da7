"""What one block must send, so that its workers have the names that it uses."""

import types
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pool._client.output import running_shell
from pool._client.variables.cache import (
    ABSENT,
    CachedVariable,
    Definition,
    Namespace,
    VariableCache,
)
from pool._client.variables.composite import Composite
from pool._client.variables.packing import Packed
from pool._common.errors import PoolClosedError, PoolError, TransferError, WorkerLostError, warn
from pool._common.ipython_internals import is_shells_own
from pool._common.ranks import name_ranks
from pool._protocol.work import RESULT, Forget, Inputs, Parcel
from pool._serialization.definitions import class_token, imported_submodules
from pool._serialization.recipes import is_generator
from pool._transport.mailbox import Payload


class Upload:
    """Chooses and pickles the variables of one block.

    Methods that take a `user` name it in their errors. It is what needs the variable, such as "the
    function". It is "" for the cell itself, and None for a variable that may not be needed.
    """

    def __init__(
        self, variable_cache: VariableCache, namespace: Namespace, identities: Mapping[int, str]
    ) -> None:
        self.parcels: list[tuple[list[int], Parcel, Payload]] = []
        self.composites: dict[str, Composite] = {}
        self.variables: dict[str, CachedVariable] = {}
        self.replays: dict[int, list[str]] = defaultdict(list)  # imports, for replaced workers
        self.hints: dict[str, str] = {}  # why a name may be missing on a worker
        self.reads: set[str] = set()  # by the functions that the block can reach
        self._variable_cache = variable_cache
        self._namespace = namespace
        self._identities = identities
        self._seen: set[str] = set()
        self._modules: list[str] = []
        self.mentions: set[str] = set()
        self._sending: dict[str, set[str]] = defaultdict(set)
        self._checked: dict[str, Packed] = {}
        self._wanted: list[str] = []
        self._keep_alive: list[Composite] = []

    def add_names(self, needs: Iterable[str], wants: Iterable[str], mentions: set[str]) -> None:
        """Add the variables that a cell `needs`, and those that it only `wants` if they can travel.

        `mentions` are the names that it uses in any way, which tell what submodules to import.
        """
        self.mentions |= mentions
        self._wanted += sorted(wants)
        for name in sorted(needs):
            self._add(name, "")
        self._add_wanted()

    def add_call(self, call: object, what: str, *, follow: bool = True) -> None:
        """Add a function to call.

        With `follow`, the names that it reads go too, and it may share parts with them.
        """
        packed = self._pack(call, what)
        if follow:
            self._follow(packed, "the function")
            self._add_wanted()
            for argument in (*getattr(call, "args", ()), *getattr(call, "keywords", {}).values()):
                self._check_generator("An argument", argument)
        self._ship(RESULT, packed, list(self._identities), borrow=follow)

    def inputs(self) -> list[tuple[list[int], Inputs]]:
        """What the workers must take in, for each group of ranks that gets the same."""
        slots = {name: composite._slots() for name, composite in self.composites.items()}
        defined = {n: d.workers for n, d in self._variable_cache.definitions.items() if n in slots}
        parcels = defaultdict(list)
        for place, (ranks, _, _) in enumerate(self.parcels):
            for rank in ranks:
                parcels[rank].append(place)
        groups = defaultdict(list)
        for rank, identity in self._identities.items():
            own = [(n, s.get(rank)) for n, s in slots.items() if identity not in defined.get(n, ())]
            groups[tuple(self.replays.get(rank, ())), tuple(parcels[rank]), tuple(own)].append(rank)
        imports = [s for name in self._modules for s in imported_submodules(name, self.mentions)]
        return [
            (
                ranks,
                Inputs(imports, [*replays], [self.parcels[p][1] for p in places], dict(entries)),
            )
            for (replays, places, entries), ranks in groups.items()
        ]

    def _want(self, names: Iterable[str]) -> None:
        self.reads.update(names)
        self._wanted += names

    def _add_wanted(self) -> None:
        while self._wanted:
            self._add(self._wanted.pop(), None)

    def _add(self, name: str, user: str | None) -> None:
        if name in self._seen:
            return
        self._seen.add(name)
        try:
            self._add_variable(name, user)
        except PoolError as error:
            if user is not None:
                raise
            self.hints[name] = str(error)
            if name not in self._variable_cache.definitions:
                self._variable_cache.drop([name])

    def _add_variable(self, name: str, user: str | None) -> None:
        ranks, value = list(self._identities), self._namespace.get(name, ABSENT)
        if definition := self._variable_cache.definitions.get(name):
            self._want(definition.reads)
            ranks = self._lacking(name, definition, has_namesake=value is not ABSENT)
        if not ranks or value is ABSENT or _belongs_to_the_shell(name, value):
            return
        what = f"`{name}`" + (f", which {user} uses," if user else "")
        if isinstance(value, Composite):
            self._admit(value, what)
            self.composites[name] = value
            self._variable_cache.note_composite(name, self._namespace, value)
            return
        if isinstance(value, types.ModuleType):
            self._modules.append(value.__name__)
        packed = self._checked.pop(name, None) or self._pack(value, what)
        self._update(name, self._namespace, packed, ranks, user if user is None else f"`{name}`")

    def _lacking(self, name: str, definition: Definition, *, has_namesake: bool) -> list[int]:
        """The ranks that get the notebook's own `name`, as no cell has defined it there."""
        lacking = [r for r, worker in self._identities.items() if worker not in definition.workers]
        replaced = definition.ranks.intersection(lacking)
        if definition.imports:
            for rank in replaced:
                self.replays[rank] += definition.imports
            return [rank for rank in lacking if rank not in replaced]
        if replaced:
            self.hints[name] = (
                f"`{name}` was defined in a %%spmd cell, and {name_ranks(replaced)} lost it on "
                "being replaced. Run that cell again."
            )
            # Falling back on the notebook's own would have the ranks run different code.
            if has_namesake and len(lacking) < len(self._identities):
                raise WorkerLostError(self.hints[name], dict.fromkeys(replaced, "it was replaced"))
        return lacking

    def _update(
        self, name: str, home: Namespace, packed: Packed, ranks: list[int], user: str | None
    ) -> None:
        fingerprint, held = packed.fingerprint(), self._variable_cache.held.get(name)
        if held is None or held.value is not packed.value or held.fingerprint != fingerprint:
            # After a change in place, each worker first looks whether it has changed its copy too.
            if held is not None and held.value is not packed.value:
                self._variable_cache.owner.workers.forget(held.workers, Forget([name]))
            held = self._variable_cache.held[name] = CachedVariable(home, packed.value, fingerprint)
        self.variables[name] = held
        self._want(held.reads)
        self._follow(packed, user)  # first, since loading the value may run code that needs them
        if lacking := [rank for rank in ranks if self._identities[rank] not in held.workers]:
            self._ship(name, packed, lacking, held=held, optional=user is None)
            if user is not None:
                self._check_generator(f"`{name}`", packed.value)

    def _check_generator(self, what: str, value: object) -> None:
        is_split = self.mentions & {"spawn", "jumped", "seed", "manual_seed"}
        if len(self._identities) > 1 and is_generator(value) and not is_split:
            warn(
                f"{what} is a random generator, and every worker gets a copy, so all draw the same "
                "numbers. For different ones, use `spmd.rng`. For the same, make it in the block.",
                "spmd",
            )

    def _follow(self, packed: Packed, user: str | None) -> None:
        self.mentions |= packed.mentions
        self.reads |= packed.reads
        for name in sorted(packed.reads):
            self._add(name, user)
        # A class is a variable of its own, so that a change in it does not resend its instances.
        for cls in packed.classes:
            if (name := f"<class {class_token(cls)}>") not in self._seen:
                self._seen.add(name)
                own = self._pack(cls, f"The class `{cls.__name__}`", whole_class=cls)
                self._update(name, {name: cls}, own, list(self._identities), user)
                if self._namespace.get(cls.__name__) is cls:  # so a new definition frees the old
                    held = self.variables[name]
                    held.namespace, held.known_as = self._namespace, cls.__name__

    def _admit(self, composite: Composite, what: str) -> None:
        if composite._owner is not self._variable_cache.owner:
            raise PoolClosedError(
                f"{what} holds values from a pool that is closed. Run the cell that made it again."
            )
        self._keep_alive.append(composite)
        self._want(composite._reads)

    def _pack(self, value: object, what: str, whole_class: type | None = None) -> Packed:
        try:
            packed = Packed(value, self._namespace, self._reduce_dask_array, whole_class)
        except PoolError:
            raise
        except Exception as error:
            raise _unsendable(what, error) from None
        for composite in packed.composites:
            self._admit(composite, what)
        return packed

    def _reduce_dask_array(self, array: Any) -> Any:
        return self._variable_cache.owner.arrays.reduce(array, list(self._identities))

    def _is_unchanged(self, name: str, held: CachedVariable) -> bool:
        """Whether the variable is as the workers got it, so that its parts may be borrowed."""
        if name in self.variables or name in self._checked:
            return True
        try:
            packed = self._pack(held.value, name)
        except PoolError:
            return False
        if packed.fingerprint() == held.fingerprint:
            self._checked[name] = packed
        return name in self._checked

    def _ship(
        self,
        name: str,
        packed: Packed,
        ranks: Sequence[int],
        *,
        held: CachedVariable | None = None,
        optional: bool = False,
        borrow: bool = True,
    ) -> None:
        met = packed.objects() if borrow else {}
        lenders = {
            other: shared
            for other, lender in list(self._variable_cache.held.items())
            if other != name and (shared := lender.parts.keys() & met.keys())
            if self._is_unchanged(other, lender)
        }
        groups = defaultdict(list)
        for rank in ranks:
            groups[tuple(other for other in lenders if self._has(other, rank))].append(rank)
        for names, members in groups.items():
            borrowed = {part: other for other in names for part in lenders[other]}
            try:
                payload, places = packed.for_sending(
                    [met[part] for part in borrowed], held is not None
                )
            except PoolError:
                raise
            except Exception as error:
                raise _unsendable(f"A class in `{name}`", error) from None
            if held is not None:
                held.parts |= {part: met[part] for part in places}
            present = [(other, part) for part, other in borrowed.items()]
            parcel = Parcel(name, None, present, places, optional=optional)
            parcel.fingerprint = b"" if held is None else held.fingerprint
            parcel.digests = packed.digests_of(payload)
            self.parcels.append((members, parcel, payload))
            self._sending[name].update(self._identities[rank] for rank in members)

    def _has(self, name: str, rank: int) -> bool:
        identity = self._identities[rank]
        return (
            identity in self._variable_cache.held[name].workers or identity in self._sending[name]
        )


def _unsendable(what: str, error: Exception) -> TransferError:
    return TransferError(
        f"{what} cannot be sent to the workers ({type(error).__name__}: {error}). "
        "Make it on the workers instead, or send only the data that they need."
    )


def _belongs_to_the_shell(name: str, value: object) -> bool:
    """Whether each worker has its own by that name, as with `spmd`, `open` or `__name__`."""
    if name == "spmd" or (name.startswith("__") and name.endswith("__")):
        return True
    shell = running_shell()
    own = name in ("open", "exit", "quit", "get_ipython")
    return own and shell is not None and is_shells_own(shell, name, value)
