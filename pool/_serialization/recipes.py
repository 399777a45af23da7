"""How to pickle things that would otherwise fail to arrive, or arrive as something else."""

import functools
import mmap
import os
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from pool._serialization.torch_internals import storage_recipe

_CACHED = type(functools.cache(int))


def special_recipe(thing: Any, *, from_notebook: bool) -> Any:
    """Give the way to pickle `thing`, if it needs one of its own."""
    kind = type(thing)
    if kind is _CACHED and _is_local(thing):
        return _cached, (thing.__wrapped__, thing.cache_parameters())
    if kind is functools.cached_property:
        return functools.cached_property, (thing.func,), {"attrname": thing.attrname}
    if kind is types.FunctionType and "registry" in vars(thing) and _is_dispatcher(thing):
        return _dispatcher, (thing.__wrapped__, dict(thing.registry))
    if kind is getattr(sys.modules.get("annotationlib"), "ForwardRef", None):
        return kind, (thing.__forward_arg__,)  # without its class's scope, which may not pickle
    if kind is np.memmap:
        return _reduce_memmap(thing) if from_notebook else None
    if kind.__name__ in ("Random", "RandomState"):
        return global_generator(thing)
    if kind.__name__ == "TypedStorage":
        return storage_recipe(thing)
    return None


def _is_local(function: Any) -> bool:
    return function.__module__ == "__main__" or "<locals>" in function.__qualname__


def _is_dispatcher(function: Any) -> bool:
    return function.__globals__ is vars(functools) and _is_local(function)


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _dispatcher(function: Callable[..., Any], registry: dict[type, Any]) -> Any:
    dispatcher = functools.singledispatch(function)
    for kind, implementation in registry.items():
        dispatcher.register(kind, implementation)
    return dispatcher


def global_generator(value: object) -> Any:
    """Pickle a module's global random generator as a reference to the receiver's.

    After `from random import random`, each worker must draw from its own, not from a copy.
    """
    for module in ("random", "numpy.random"):
        if module in sys.modules and value is _global_generator(module):
            return _global_generator, (module,)
    return None


def _global_generator(module: str) -> object:
    return sys.modules[module].random.__self__


def _reduce_memmap(array: Any) -> Any:
    """Pickle by file name, so that writes reach the file and a large one is not read whole."""
    whole = array
    while isinstance(whole.base, np.memmap):
        whole = whole.base
    on_disk = isinstance(whole.base, mmap.mmap) and os.path.isfile(whole.filename or "")
    if not on_disk or whole.mode == "c" or not array.size:
        return np.asarray, (np.asarray(array),)
    if whole.mode != "r":
        whole.flush()
    # A read-only file is mapped copy-on-write, since arrays arrive writable.
    file = (str(whole.filename), "c" if whole.mode == "r" else "r+", whole.offset, whole.nbytes)
    start = array.ctypes.data - whole.ctypes.data
    return _open_memmap, (*file, start, array.dtype, array.shape, array.strides)


def _open_memmap(
    path: str, mode: Any, offset: int, size: int, start: int, dtype: Any, shape: Any, strides: Any
) -> Any:
    whole = np.memmap(path, np.uint8, mode, offset, (size,))
    array = np.ndarray.__new__(np.memmap, shape, dtype, whole, start, strides)
    array.__array_finalize__(whole)
    return array


class Reduced(tuple[Any, ...]):
    """A call and its arguments, which is pickled as that call."""

    def __reduce_ex__(self, _: object) -> tuple[Any, ...]:
        return tuple(self)
