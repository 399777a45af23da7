"""`Composite`: one value for each worker of a block, left on the workers."""

import operator
import pickle
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from numbers import Number
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, SupportsIndex

from pool._client.workers import Workers
from pool._common.errors import MissingEntryError, PoolClosedError, WorkerLostError
from pool._common.ranks import format_ranks, name_ranks, plural
from pool._common.tables import Table
from pool._protocol.work import Slot, Summary
from pool._serialization import definitions
from pool._serialization.pickling import Packer

if TYPE_CHECKING:
    import dask.array

_MOST_ROWS = 32


class Entry:
    """One worker's value. The worker frees it when this object goes."""

    def __init__(self, workers: Workers, identity: str, slot: Slot, summary: Summary) -> None:
        self.identity = identity
        self.slot = slot
        self.summary = summary
        workers.free_with(self, identity, slot)


class DaskArrays(Protocol):
    """What blocks and Composites need of the pool's distributed arrays."""

    def from_composite(self, composite: "Composite", axis: int) -> "dask.array.Array": ...

    def reduce(self, array: "dask.array.Array", ranks: list[int]) -> Any:
        """How to pickle `array` for a block on `ranks`."""


class CompositeOwner(Protocol):
    """The pool, as a Composite needs it."""

    workers: Workers
    arrays: DaskArrays

    def settle(self) -> None: ...
    def fetch(self, composite: "Composite", ranks: list[int]) -> list[Any]: ...
    def store(self, value: object, rank: int) -> Entry: ...


def _describe(summary: Summary) -> str:
    if summary.literal is not None:
        value = pickle.loads(summary.literal)
        # NumPy's repr of a number repeats its type, which has a column of its own.
        text = str(value) if isinstance(value, Number) else repr(value)
        return text if len(text) <= 60 else f"{text[:57]}..."
    shape = "" if summary.shape is None else str(summary.shape)
    return " ".join(filter(None, [shape, summary.dtype, summary.device and f"on {summary.device}"]))


class Composite:
    """A variable that lives on the workers, with one entry for each. A `%%spmd` cell makes them.

    `x[rank]` fetches a copy of one worker's value, `x[rank] = value` sets it, and `x.gather()`
    fetches all. In a later block, `x` is each worker's own value.
    """

    __module__ = "pool"

    def __init__(
        self,
        owner: CompositeOwner,
        ranks: Sequence[int],
        entries: Mapping[int, Entry],
        name: str = "",
        reads: frozenset[str] = frozenset(),
    ) -> None:
        self._owner = owner
        self._ranks = list(ranks)
        self._entries = dict(entries)
        self._name = name
        self._reads = reads  # the notebook's names that functions inside the entries may use

    @property
    def ranks(self) -> list[int]:
        """For each entry, its worker's rank in the pool."""
        return list(self._ranks)

    def __len__(self) -> int:
        return len(self._ranks)

    def __getitem__(self, rank: SupportsIndex | slice) -> Any:
        if isinstance(rank, slice):
            return self._read(self._ranks[rank])
        return self._read([self._worker(rank)])[0]

    def __setitem__(self, rank: SupportsIndex, value: object) -> None:
        worker = self._worker(rank)
        self._entries[worker] = self._owner.store(value, worker)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.gather())

    def gather(self) -> list[Any]:
        """Every worker's value, in rank order."""
        return self._read(self._ranks)

    def exists(self, rank: SupportsIndex) -> bool:
        """Whether that worker assigned the value and still has it."""
        return self._worker(rank) in self._slots()

    def to_dask(self, axis: int = 0) -> "dask.array.Array":
        """The workers' arrays or pandas frames, joined as one of Dask's. No data moves."""
        self._require(self._ranks, on_workers=True)
        return self._owner.arrays.from_composite(self, axis)

    def _worker(self, rank: SupportsIndex) -> int:
        try:
            return self._ranks[operator.index(rank)]
        except TypeError:
            raise TypeError(
                f"A Composite is indexed by rank, not by {rank!r}. To index a worker's value, "
                f"write {self._name or 'x'}[rank][...]."
            ) from None
        except IndexError:
            raise IndexError(
                f"There is no rank {rank}: this Composite has ranks 0 to {len(self) - 1}."
            ) from None

    def _slots(self) -> dict[int, Slot]:
        workers = self._owner.workers
        return {
            rank: entry.slot
            for rank, entry in self._entries.items()
            if workers.holds(rank, entry.identity) and not workers.head.is_closed
        }

    def _require(self, ranks: list[int], *, on_workers: bool) -> None:
        subject = f"`{self._name}`" if self._name else "This Composite"
        if missing := [rank for rank in ranks if rank not in self._entries]:
            raise MissingEntryError(
                f"{subject} has no value on {name_ranks(missing)}: it was never assigned there."
            )
        if not on_workers or not ranks:
            return
        if self._owner.workers.head.is_closed:
            raise PoolClosedError(
                f"{subject} was on the workers of a pool that is closed. Open a pool and "
                "compute it again; to keep a value, gather() it before closing."
            )
        slots = self._slots()
        if gone := [rank for rank in ranks if rank not in slots]:
            raise WorkerLostError(
                f"{subject} was lost with {name_ranks(gone)}. Compute it again (after "
                "%pool repair, if the pool has not been repaired yet).",
                dict.fromkeys(gone, "the worker that held it is gone"),
            )

    def _read(self, ranks: list[int]) -> list[Any]:
        self._owner.settle()  # a worker that was left behind may have answered since
        self._require(ranks, on_workers=False)
        literals = {rank: self._entries[rank].summary.literal for rank in ranks}
        remote = sorted(rank for rank, literal in literals.items() if literal is None)
        self._require(remote, on_workers=True)
        values = dict(zip(remote, self._owner.fetch(self, remote) if remote else [], strict=True))
        return [values[r] if text is None else pickle.loads(text) for r, text in literals.items()]

    def _table(self) -> Table:
        slots, closed = self._slots(), self._owner.workers.head.is_closed

        def row(place: int) -> tuple[str, str]:
            rank = self._ranks[place]
            if (entry := self._entries.get(rank)) is None:
                return "no data", ""
            if rank not in slots and entry.summary.literal is None:
                return (
                    entry.summary.type,
                    "gone with the pool" if closed else "lost with its worker",
                )
            return entry.summary.type, _describe(entry.summary)

        rows = [[format_ranks(places), *cells] for cells, places in groupby(range(len(self)), row)]
        if len(rows) > _MOST_ROWS:  # then entries that are alike need not be neighbours
            kinds = groupby(sorted(range(len(self)), key=row), row)
            alike = sorted((list(places), cells) for cells, places in kinds)
            rows = [[format_ranks(places), *cells] for places, cells in alike]
        if len(rows) > _MOST_ROWS:
            rows[_MOST_ROWS - 2 : -1] = [["...", "", ""]]
        title = f"Composite on {plural(len(self), 'worker')}"
        if self._ranks != list(range(len(self))):
            title += f" ({format_ranks(self._ranks)} of the pool)"
        return Table(title, ["rank", "type", "value"], rows)

    def __repr__(self) -> str:
        return repr(self._table())

    def _repr_html_(self) -> str:
        return self._table()._repr_html_()

    def _reduce_for_workers(self, packer: Packer) -> tuple[Any, ...]:
        packer.composites.append(self)
        return definitions.own_entry, (self._slots(),)

    def __copy__(self) -> "Composite":
        return Composite(self._owner, self._ranks, self._entries, self._name, self._reads)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        import numpy as np

        return np.array(self.gather(), dtype)

    def _advice(self) -> str:
        name = self._name or "x"
        return (
            f"`{name}` is a Composite, with one value on each worker. Use {name}[rank] or "
            f"{name}.gather() here, or do this in a %%spmd cell."
        )

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError(self._advice())

    def __format__(self, spec: str) -> str:
        return self._refuse() if spec else repr(self)

    def __getattr__(self, attribute: str) -> NoReturn:
        detail = "" if attribute.startswith("_") else f" {self._advice()}"
        raise AttributeError(f"A Composite has no {attribute!r}.{detail}")

    def __eq__(self, other: object) -> bool:
        if isinstance(other, list | tuple | Composite):
            return other is self or self.gather() == list(other)
        if isinstance(other, int | float | complex | str):
            self._refuse()  # `if count == 1:` would be quietly false
        return NotImplemented

    __hash__ = object.__hash__
    __bool__ = __int__ = __float__ = __reduce_ex__ = __neg__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = __pow__ = __matmul__ = __floordiv__ = __mod__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _refuse
    __truediv__ = __rtruediv__ = _refuse
