"""Finding the keys that equal only themselves, which a copy of them therefore does not find."""

import copy
import enum
import itertools
import types
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from pool._tasks.mutation import ATOMS, can_change
from pool._tasks.packing import hashes_by_identity

# Such keys are a habit of a whole container, so its first parts show it.
_WIDTHS = (1000, 20, 5)

USE_A_NAME = "Use a name or an index as the key"


def _arrives_as_itself(thing: Any) -> bool:
    if isinstance(thing, types.FunctionType):
        return thing.__module__ != "__main__" and "<" not in thing.__qualname__
    if isinstance(thing, type | enum.Enum | types.ModuleType):
        return True
    try:
        return copy.copy(thing) is thing
    except Exception:  # sending it will say what is wrong
        return True


def among(keys: Iterable[Any]) -> Iterator[Any]:
    """The keys that compare by identity, and such parts of the others."""
    for key in keys:
        if type(key) in ATOMS:
            continue
        if isinstance(key, tuple | frozenset):
            yield from among(key)
        elif hashes_by_identity(type(key)):
            yield key


def copied(things: Iterable[Any]) -> bool:
    return not all(map(_arrives_as_itself, things))


def keys_inside(value: Any, widths: Sequence[int] = _WIDTHS) -> Iterator[Any]:
    """Such keys of the dicts and sets that `value` is, or holds."""
    if isinstance(value, dict | set | frozenset):
        yield from among(itertools.islice(value, _WIDTHS[0]))
    if widths and isinstance(value, dict | list | tuple):
        parts = value.values() if isinstance(value, dict) else value
        for part in itertools.islice(parts, widths[0]):
            if type(part) not in ATOMS:
                yield from keys_inside(part, widths[1:])


def missed_lookups(items: Sequence[Any], tables: Mapping[str, Any]) -> str | None:
    """Find the items that are keys of a table by their identity.

    Items travel apart from the `tables` that are sent whole, so there they would be missed.
    """
    if not tables or not can_change(first := items[: _WIDTHS[0]]):
        return None
    if not (held := set(map(id, among(first)))):
        return None
    for name, table in sorted(tables.items()):
        if copied(key for key in keys_inside(table) if id(key) in held):
            return (
                f"The loop's items are keys in `{name}` that compare by identity, so a worker's "
                f"copy of an item would not be found there. {USE_A_NAME}."
            )
    return None
