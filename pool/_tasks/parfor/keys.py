"""Keys that compare by identity, as in `scores[model]`, where a worker has only a copy of `model`.

A worker gets a numbered roll of the objects that it was sent. Where an update uses one as a key, it
records the number, and the notebook puts its own object back. An object that an iteration made is
on no roll, and comes back as it is.
"""

import copy
import dataclasses
import functools
import operator
import uuid
from collections.abc import Callable, Sequence
from typing import Any

from pool._tasks.mutation import ATOMS, can_change
from pool._tasks.packing import IdentityTable
from pool._tasks.parfor.body import Recipe, keep

# What a recorded value is: a key; or a dict or a set; or else one of those or an iterable of keys,
# or of pairs that begin with keys.
KEY, TABLE, MEMBERS, PAIRS = "key", "table", "members", "pairs"

Swap = Callable[[Any], Any]


def _swapped_key(key: Any, swap: Swap) -> Any:
    kind = type(key)
    if kind in ATOMS or (kind is tuple and ATOMS.issuperset(map(type, key))):
        return key
    if (other := swap(key)) is not key:
        return other
    if kind in (tuple, frozenset) or (issubclass(kind, tuple) and hasattr(kind, "_make")):
        parts = _swapped_keys(key, swap)
        return key if parts is None else getattr(kind, "_make", kind)(parts)
    if kind.__hash__ is None or hasattr(kind, "shape"):  # a mask, which may be changed later
        return keep(key)
    if dataclasses.is_dataclass(kind) and kind.__hash__ is not object.__hash__:
        names = [field.name for field in dataclasses.fields(key) if field.compare]
        if parts := _swapped_keys([getattr(key, name, None) for name in names], swap):
            key = copy.copy(key)
            for name, part in zip(names, parts, strict=True):
                object.__setattr__(key, name, part)
    return key


def _swapped_keys(keys: Any, swap: Swap) -> list[Any] | None:
    """Swap each of these keys. None if they all stay."""
    swapped = [_swapped_key(key, swap) for key in keys]
    return None if all(map(operator.is_, keys, swapped)) else swapped


def _swapped(swap: Swap, value: Any, role: str) -> Any:
    if type(value) in ATOMS:
        return value
    if role == KEY or type(value) is frozenset:
        return _swapped_key(value, swap)
    if isinstance(value, dict | set):
        if can_change(value) and (swapped := _swapped_keys(value, swap)):
            old, value = value, copy.copy(value)
            value.clear()
            value.update(
                dict(zip(swapped, old.values(), strict=True)) if isinstance(old, dict) else swapped
            )
    elif type(value) in (list, tuple) and role == MEMBERS and can_change(value):
        value = type(value)([_swapped_key(key, swap) for key in value])
    elif type(value) in (list, tuple) and role == PAIRS and can_change(value):
        value = type(value)([_swapped_pair(pair, swap) for pair in value])
    return value


def _swapped_pair(pair: Any, swap: Swap) -> Any:
    is_pair = isinstance(pair, list | tuple) and len(pair) == 2
    return (_swapped_key(pair[0], swap), pair[1]) if is_pair else pair


def make_body(
    recipe: Recipe, common: Any, has_checkpoint: bool, chunk: tuple[dict[str, Any], Any]
) -> Any:
    """Make a chunk's body on a worker, where each `IdentityTable` has arrived.

    The step's last fact records keys.
    """
    slices, own = chunk

    def number(thing: Any) -> Any:
        for first, places, _ in (own, common):
            if id(thing) in places:
                if has_checkpoint:
                    raise TypeError(
                        f"a checkpoint cannot keep a key that compares by identity, as this "
                        f"{type(thing).__name__} does. Use its name or its index as the key."
                    )
                return uuid.UUID(int=first + places[id(thing)])
        return thing

    facts = [*recipe.facts, functools.partial(_swapped, number)]
    return dataclasses.replace(recipe, facts=facts)(slices)


def restored(column: Sequence[Any], role: str, rolls: Sequence[IdentityTable]) -> Sequence[Any]:
    """Put the notebook's own objects in place of their numbers, in recorded values."""

    def original(thing: Any) -> Any:
        for roll in rolls if type(thing) is uuid.UUID else ():
            if 0 <= (place := thing.int - roll.first) < len(roll.members):
                return roll.members[place]
        return thing

    return [_swapped(original, value, role) for value in column] if can_change(column) else column
