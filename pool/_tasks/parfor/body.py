"""A loop's body as it runs on a worker, recording its updates for the notebook."""

import collections
import copy
from collections.abc import Callable, ItemsView, Iterator, KeysView, Sequence, ValuesView
from dataclasses import dataclass
from typing import Any, NamedTuple

from pool._gpu.moving import is_array
from pool._serialization.fingerprints import fingerprint
from pool._tasks.mutation import ATOMS, can_change
from pool._tasks.packing import compact

CONTAINERS = (list, dict, set, bytearray, collections.deque)


class ChunkUpdates(NamedTuple):
    """What a chunk did. Each update has a column of positions, then one for each of its values."""

    order: Sequence[int]  # of the updates as they came, where there are several
    columns: list[list[Sequence[Any]]]
    slices: dict[str, Any]


def keep(value: Any, deep: bool = False) -> Any:
    """Copy a value as it is now: `total += row` must not see what happens to `row` later."""
    if type(value) in ATOMS:
        return value
    if isinstance(value, Iterator | KeysView | ValuesView | ItemsView):
        return list(value)
    has_shape = hasattr(value, "shape") and not isinstance(value, CONTAINERS)
    return copy.deepcopy(value) if deep or has_shape else copy.copy(value)


@dataclass
class Recipe:
    """A loop's compiled body. Called with a chunk's slices, it makes that chunk's `_ParforBody`."""

    make_step: Callable[..., Callable[[int, Any], object]]
    widths: list[int]  # how many values each update records
    # Whether it runs exactly once in each iteration. The others record their position first.
    once_each: list[bool]
    facts: list[Any]
    written: frozenset[str]

    def __call__(self, slices: dict[str, Any]) -> "_ParforBody":
        return _ParforBody(self, slices)


class _ParforBody:
    """Runs one chunk's iterations, and records their updates."""

    def __init__(self, recipe: Recipe, slices: dict[str, Any]) -> None:
        self._recipe = recipe
        self._slices = slices
        self._order: list[int] = []
        self._logs: list[list[Any]] = [[] for _ in recipe.widths]
        self._before = {
            name: fingerprint(parts)
            for name, parts in slices.items()
            if name not in recipe.written
            and (is_array(parts) or isinstance(parts, dict) or can_change(parts))
        }
        recorders = [
            log.append if width == 1 else log.extend
            for log, width in zip(self._logs, recipe.widths, strict=True)
        ]
        self.step = recipe.make_step(keep, self._order.append, *recorders, *recipe.facts, **slices)

    def results(self, done: int) -> tuple[ChunkUpdates, list[str]]:
        columns = []
        recipe = self._recipe
        for log, width, once in zip(self._logs, recipe.widths, recipe.once_each, strict=True):
            values = [compact(log[place::width]) for place in range(width)]
            columns.append([range(done), *values] if once else values)
        changed = {
            n for n, before in self._before.items() if fingerprint(self._slices[n]) != before
        }
        # Numbers can be copied back exactly. Objects would lose their identity, unasked.
        back = self._recipe.written | {
            name
            for name in changed
            if is_array(parts := self._slices[name]) and not parts.dtype.hasobject
        }
        record = ChunkUpdates(self._order, columns, {name: self._slices[name] for name in back})
        return record, [f"`{name}`" for name in changed - back]
