"""Pickling a notebook value for workers: its fingerprint, and the parts that others may share.

A model and its optimizer are two variables that hold the same parameters. Pickled apart, the
optimizer would update a copy. So each variable's mutable parts are remembered on both sides, and a
later variable refers to the ones that the worker has already.
"""

import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import xxhash

from pool._comm.pickling import Packer

# Past this many objects, only the value itself can be shared with another variable.
MOST_PARTS = 200_000

_UNSHARED = (
    *(str, bytes, tuple, frozenset, range, slice, np.dtype, np.generic, type),
    *(types.ModuleType, types.FunctionType, types.BuiltinFunctionType, types.CodeType),
)


class Packed:
    def __init__(
        self,
        value: object,
        namespace: dict[str, Any],
        reduce_dask_array: Callable[[Any], Any],
        present: Sequence[object] = (),
    ) -> None:
        self._value = value
        self._packer = Packer(namespace, from_notebook=True, reduce_dask_array=reduce_dask_array)
        self.payload = self._packer.pack(value, present)
        self.reads = self._packer.reads
        self.mentions = self._packer.mentions
        self.composites = self._packer.composites

    def fingerprint(self) -> bytes:
        digest = xxhash.xxh3_128()
        for buffer in self.payload:
            digest.update(buffer)
        return digest.digest()

    def memo(self) -> dict[int, tuple[int, Any]]:
        """By id: each pickled object's place in the memo, and the object."""
        memo: dict[int, tuple[int, Any]] = self._packer.memo.copy()
        return memo

    def shareable(self, ids: Iterable[int], memo: dict[int, tuple[int, Any]]) -> list[int]:
        if len(memo) > MOST_PARTS:
            return [id(self._value)] if id(self._value) in memo else []
        kinds = {type(item) for _, item in memo.values()}
        shareable = {kind for kind in kinds if not issubclass(kind, _UNSHARED)}
        # pandas copies shared innards before it writes, by bookkeeping that pickling loses.
        if in_pandas := {k for k in kinds if str(k.__module__).partition(".")[0] == "pandas"}:
            shareable -= {k for k in in_pandas if k.__name__ not in ("DataFrame", "Series")}
            shareable.discard(np.ndarray)
        return [part for part in ids if type(memo[part][1]) in shareable]
