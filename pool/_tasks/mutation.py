"""Noticing that code on a worker has changed its copy of something from the notebook."""

import itertools
import time
import types
from collections.abc import Iterable
from typing import Any

import numpy as np

from pool._serialization.fingerprints import fingerprint

ATOMS = frozenset(
    {type(None), bool, int, float, complex, str, bytes, range, *np.sctypeDict.values()} - {np.void}
)


def can_change(items: Iterable[Any]) -> bool:
    """Whether the value needs watching. The usual items, numbers and tuples of them, do not."""
    if isinstance(items, range):
        return False
    if isinstance(items, np.ndarray):
        return items.ndim > 1 or items.dtype.kind in "OV"
    kinds = set(map(type, items))
    if kinds == {tuple}:
        kinds = set(map(type, itertools.chain.from_iterable(items)))
    return not kinds <= ATOMS


class MutationWatch:
    """Notices changes to the globals that came with some functions, and to `others`."""

    def __init__(self, namespace: dict[str, Any], others: dict[str, Any]) -> None:
        self._namespace = namespace
        self._others = others
        began = time.perf_counter()
        self._first = self._look()
        self.seconds = time.perf_counter() - began

    def _look(self) -> dict[str, bytes]:
        watched = {
            f"`{name}`": value
            for name, value in list(self._namespace.items())
            # Not isinstance, which raises for a dead weakref.proxy.
            if not str(name).startswith("__") and not issubclass(type(value), types.ModuleType)
        }
        return {n: fingerprint(v, self._namespace) for n, v in (watched | self._others).items()}

    def changed(self) -> list[str]:
        return sorted({name for name, _ in self._look().items() ^ self._first.items()})
