"""Pickling a notebook value for workers: its fingerprint, and the parts that others may share.

A model and its optimizer are two variables that hold the same parameters. Pickled apart, the
optimizer would update a copy. So each variable's mutable parts are remembered on both sides, and a
later variable refers to the ones that the worker has already.
"""

import functools
import gc
import sys
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import xxhash

from pool._serialization import caches, definitions
from pool._serialization.cloudpickle_internals import ClassRecipe
from pool._serialization.pickling import Packer, digest_of
from pool._serialization.recipes import is_local_cache
from pool._transport.mailbox import SMALL_BYTES, Payload, size_of
from pool._transport.shared_memory import place_of

# Past this many objects, only the value itself can be shared with another variable.
MOST_PARTS = 200_000

_UNSHARED = (
    *(str, bytes, tuple, frozenset, range, slice, np.dtype, np.generic, type),
    *(types.ModuleType, types.FunctionType, types.BuiltinFunctionType, types.CodeType),
)


class _BlockPacker(Packer):
    """Pickles a value for a block.

    Only `whole_class` replaces what a worker knows of a class. `brief` leaves the rest out.
    """

    def __init__(
        self,
        namespace: dict[str, Any],
        reduce_dask_array: Callable[[Any], Any],
        whole_class: type | None,
        *,
        brief: bool,
    ) -> None:
        super().__init__(namespace, from_notebook=True, reduce_dask_array=reduce_dask_array)
        self.classes: list[type] = []
        self._whole_class = whole_class
        self._brief = brief

    def reduce(self, obj: Any) -> Any:
        is_table = str(type(obj).__module__).startswith(("dask.dataframe", "dask.bag"))
        if is_table and hasattr(type(obj), "__dask_graph__") and _has_futures(obj):
            if self._reduce_dask_array and type(obj).__name__ in ("DataFrame", "Series"):
                return self._reduce_dask_array(obj)
            raise TypeError("only Dask's arrays and DataFrames can be split; use its .compute()")
        if is_local_cache(obj):
            return caches.cache_recipe(obj, self.digest)
        return super().reduce(obj)

    def reduce_class(self, cls: type, by_value: ClassRecipe) -> tuple[Any, ...]:
        is_whole = cls is self._whole_class
        recipe = definitions.reduce_class(cls, by_value, from_notebook=True, overwrite=is_whole)
        if is_whole or not self._brief:
            return recipe
        self.classes.append(cls)
        return str, (definitions.class_token(cls),)


class Packed:
    """A pickled value, with its fingerprint."""

    def __init__(
        self,
        value: object,
        namespace: dict[str, Any],
        reduce_dask_array: Callable[[Any], Any],
        whole_class: type | None = None,
    ) -> None:
        self.value = value
        self._new_packer = functools.partial(
            _BlockPacker, namespace, reduce_dask_array, whole_class
        )
        self._packer = self._new_packer(brief=True)
        self._payload = self._packer.pack(value)
        self._digests: list[bytes] = []
        self.reads = self._packer.reads
        self.mentions = self._packer.mentions
        self.composites = self._packer.composites
        self.classes = self._packer.classes

    def fingerprint(self) -> bytes:
        self._digests = list(map(digest_of, self._payload))
        return xxhash.xxh3_128_digest(b"".join(self._digests))

    def digests_of(self, payload: Payload) -> list[bytes]:
        """What `fingerprint` has learnt of the large buffers of another pickle of the value."""
        if not self._digests or size_of(payload) < SMALL_BYTES:
            return []
        known = dict(zip(map(place_of, self._payload), self._digests, strict=True))
        return [known.get(place_of(buffer), b"") for buffer in payload[1:]]

    def objects(self) -> dict[int, Any]:
        """All that pickling met, by id."""
        return {part: item for part, (_, item) in self._packer.memo.copy().items()}

    def for_sending(self, present: Sequence[object], lends: bool) -> tuple[Payload, dict[int, int]]:
        """The payload and, if it `lends`, the place of each part in the pickle's memo."""
        if not (present or lends or self.classes):
            return self._payload, {}
        packer = self._new_packer(brief=False)
        payload = packer.pack(self.value, present)
        memo = packer.memo.copy() if lends else {}
        if len(memo) > MOST_PARTS:
            memo = {id(self.value): memo[id(self.value)]}
        # What both picklings met is the value's own, and no by-product of pickling.
        own = {part: memo[part][1] for part in memo.keys() & self._packer.memo.copy().keys()}
        kinds = {kind for kind in set(map(type, own.values())) if not issubclass(kind, _UNSHARED)}
        in_pandas = set(filter(_is_pandas, kinds))
        hidden = _inside_pandas(item for item in own.values() if type(item) in in_pandas)
        parts = (part for part, item in own.items() if type(item) in kinds and part not in hidden)
        return payload, {part: memo[part][0] for part in parts}


def _has_futures(collection: object) -> bool:
    distributed = sys.modules.get("distributed")
    return bool(distributed and distributed.futures_of(collection))


def _is_pandas(kind: type) -> bool:
    return str(kind.__module__).partition(".")[0] == "pandas"


def _inside_pandas(objects: Iterable[object]) -> set[int]:
    """Find the parts that are inside pandas objects, which must not be shared.

    pandas copies shared innards before it writes, by bookkeeping that pickling loses.
    """
    seen: dict[int, object] = {}
    waiting = list(objects)
    while waiting:
        if id(item := waiting.pop()) not in seen:
            seen[id(item)] = item
            if _is_pandas(type(item)) or type(item) in (tuple, list, dict):
                waiting += gc.get_referents(item)
    return {i for i, item in seen.items() if type(item).__name__ not in ("DataFrame", "Series")}
