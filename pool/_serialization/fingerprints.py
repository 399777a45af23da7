"""Telling whether a value has changed, by a digest of its pickle."""

import functools
import types
from typing import Any

import numpy as np

from pool._serialization import definitions
from pool._serialization.cloudpickle_internals import is_enums_own
from pool._serialization.pickling import Packer, fingerprint_of
from pool._serialization.recipes import is_generator
from pool._serialization.scratch_internals import without_scratch

_METHODS = (types.FunctionType, classmethod, staticmethod, property, functools.cached_property)


class _Looker(Packer):
    """Pickles a value for its fingerprint."""

    def reduce(self, obj: Any) -> Any:
        if isinstance(obj, np.memmap) and obj.filename:  # its writes are not lost, and it is huge
            return tuple, ()
        if type(obj) is types.FunctionType and obj.__globals__ is definitions.worker_namespace:
            return tuple, ()  # a block's, whose variables are the worker's to change
        recipe = super().reduce(obj)
        if recipe is NotImplemented:
            return without_scratch(obj) or recipe
        if not isinstance(obj, type):
            return recipe
        # Python keeps caches in a class, under such names.
        data = ((k, v) for k, v in vars(obj).items() if not is_enums_own(k) and k != "_abc_impl")
        return dict, (), None, None, (pair for pair in data if not isinstance(pair[1], _METHODS))


class _ItemLooker(_Looker):
    """Pickles a loop's item for its fingerprint."""

    def reduce(self, obj: Any) -> Any:
        # An item's own generator is there to be drawn from.
        return (tuple, ()) if is_generator(obj) else super().reduce(obj)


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
