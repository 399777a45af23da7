"""Noticing that code on a worker has changed its copy of something from the notebook."""

import itertools
import time
import types
from collections.abc import Iterable
from typing import Any

import numpy as np

from pool._serialization import definitions
from pool._serialization.loans import methods_of
from pool._serialization.pickling import Packer, fingerprint_of
from pool._tasks.packing import GENERATORS

ATOMS = frozenset(
    {type(None), bool, int, float, complex, str, bytes, range, *np.sctypeDict.values()} - {np.void}
)


class _Looker(Packer):
    """Pickles a value for its fingerprint."""

    def reduce(self, obj: Any) -> Any:
        if isinstance(obj, np.memmap) and obj.filename:  # its writes are not lost, and it is huge
            return tuple, ()
        if type(obj) is types.FunctionType and obj.__globals__ is definitions.worker_namespace:
            return tuple, ()  # a block's, whose variables are the worker's to change
        recipe = super().reduce(obj)
        if not isinstance(obj, type) or recipe is NotImplemented:
            return recipe
        # A notebook's class has other methods between tasks, so only its data counts.
        skipped = methods_of(obj)
        data = [(k, v) for k, v in vars(obj).items() if k not in skipped and k[:2] != "__"]
        return dict, (), None, None, (pair for pair in data if pair[0] != "_abc_impl")


class _ItemLooker(_Looker):
    """Pickles a loop's item for its fingerprint."""

    def reduce(self, obj: Any) -> Any:
        # An item's own generator is there to be drawn from.
        return (tuple, ()) if isinstance(obj, GENERATORS) else super().reduce(obj)


def fingerprint(
    value: object, namespace: dict[str, Any] | None = None, *, items: bool = False
) -> bytes:
    """A digest of the value.

    Functions leave out their globals in `namespace`, so that a change has one name.
    """
    try:
        return fingerprint_of((_ItemLooker if items else _Looker)(namespace).pack(value))
    except Exception:
        return b"cannot be pickled"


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
