"""Listing a loop's items up front, without changing what a serial loop would have seen."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from pool._common.errors import ConfigError
from pool._serialization.fingerprints import fingerprint
from pool._serialization.recipes import is_generator

# Sharing a generator is a habit of the whole loop, so its first items show it.
_ITEMS_LOOKED_AT = 1000


def listed(items: Iterable[Any]) -> Sequence[Any]:
    if isinstance(items, itertools.count | itertools.cycle):
        raise ConfigError("A parallel loop needs all of its items first, and these never end.")
    if isinstance(items, range) or (type(items) is np.ndarray and items.ndim):
        return items  # type: ignore[return-value]
    if isinstance(items, itertools.groupby):
        items = [(key, list(group)) for key, group in items]
    found = list(items) if isinstance(items, Collection) else _drawn(iter(items))
    generators = [id(g) for item in found[:_ITEMS_LOOKED_AT] for g in set(generators_in(item))]
    if len(set(generators)) < len(generators):
        raise ConfigError(
            "Several items hold the same random generator. Each would get a copy of it and draw "
            "the same numbers. Use `spmd.rng`, or give each its own with `rng.spawn(n)`."
        )
    return found


def _drawn(iterator: Iterator[Any]) -> list[Any]:
    first = list(itertools.islice(iterator, 1))
    before = fingerprint(first)
    rest = list(iterator)
    if fingerprint(first) != before:
        raise ConfigError(
            "A parallel loop needs all of its items first, but the first one changed while the "
            "rest were drawn, as when a generator fills one buffer again and again. Yield a copy."
        )
    return first + rest


def generators_in(item: object) -> Iterator[Any]:
    """The random generators that an item is, or holds directly."""
    parts = item.values() if type(item) is dict else item if type(item) is tuple else [item]
    for part in itertools.islice(parts, 100):
        if is_generator(part):
            yield part
