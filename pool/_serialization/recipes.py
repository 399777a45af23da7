"""How to pickle things that would otherwise fail to arrive, or arrive as something else."""

import contextlib
import functools
import mmap
import os
import random
import secrets
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from pool._serialization.caches import new_cache
from pool._serialization.torch_internals import storage_recipe

_CACHED = type(functools.cache(int))
# Those that plain cloudpickle, which Dask uses, would get wrong.
FOR_DASK = (_CACHED, functools.cached_property, object)
# Each `object()` that has travelled, by its token and by its id. They allow no weak references.
_sentinels: dict[str, object] = {}
_sentinel_tokens: dict[int, str] = {}


def special_recipe(thing: Any, *, from_notebook: bool) -> Any:
    """Give the way to pickle `thing`, if it needs one of its own."""
    kind = type(thing)
    if kind is object:
        return _reduce_sentinel(thing)
    if isinstance(thing, BaseException):
        return _reduce_error(thing)
    if is_local_cache(thing):
        return new_cache, (thing.__wrapped__, thing.cache_parameters())
    if kind is functools.cached_property:
        return functools.cached_property, (thing.func,), {"attrname": thing.attrname}
    if kind is types.FunctionType and "registry" in vars(thing) and _is_dispatcher(thing):
        return _dispatcher, (thing.__wrapped__, dict(thing.registry))
    if kind is getattr(sys.modules.get("annotationlib"), "ForwardRef", None):
        return kind, (thing.__forward_arg__,)  # without its class's scope, which may not pickle
    if kind is np.memmap:
        return reduce_memmap(thing) if from_notebook else None
    if kind.__name__ in ("Random", "RandomState"):
        return global_generator(thing)
    if kind.__name__ == "TypedStorage":
        return storage_recipe(thing)
    return None


def _is_local(function: Any) -> bool:
    return function.__module__ == "__main__" or "<locals>" in function.__qualname__


def is_local_cache(thing: object) -> bool:
    return type(thing) is _CACHED and _is_local(thing)


def _is_dispatcher(function: Any) -> bool:
    return function.__globals__ is vars(functools) and _is_local(function)


def _dispatcher(function: Callable[..., Any], registry: dict[type, Any]) -> Any:
    dispatcher = functools.singledispatch(function)
    for kind, implementation in registry.items():
        dispatcher.register(kind, implementation)
    return dispatcher


def _reduce_sentinel(sentinel: object) -> tuple[Any, ...]:
    """So that `x is MISSING` holds in every process, however each of the two got there."""
    token = _sentinel_tokens.setdefault(id(sentinel), secrets.token_hex(8))
    _sentinels[token] = sentinel
    return _sentinel, (token,)


def _sentinel(token: str) -> object:
    sentinel = _sentinels.setdefault(token, object())
    _sentinel_tokens[id(sentinel)] = token
    return sentinel


def _reduce_error(error: BaseException) -> Any:
    """Pickle would call its class with its `args`, which are seldom what `__init__` takes."""
    kind: Any = type(error)
    if (
        isinstance(kind.__reduce__, types.FunctionType)
        or kind.__reduce_ex__ is not object.__reduce_ex__
    ):
        return None
    base: Any = next(cls for cls in kind.__mro__ if cls.__module__ == "builtins")
    fields = {}
    for cls in kind.__mro__:
        for name, member in vars(cls).items():
            # An AttributeError's `obj` may be anything, of any size.
            if type(member) is types.MemberDescriptorType and name != "obj" and name[:2] != "__":
                with contextlib.suppress(AttributeError):
                    fields[name] = getattr(error, name)
    state = {name: value for name, value in fields.items() if value is not None}
    state |= {"args": error.args, **vars(error)}
    parts = (error.message, error.exceptions) if isinstance(error, BaseExceptionGroup) else ()
    return _new_error, (kind, base, parts), state, None, None, _fill_error


def _new_error(kind: type, base: Any, parts: tuple[Any, ...]) -> Any:
    return base.__new__(kind, *parts)


def _fill_error(error: BaseException, state: dict[str, Any]) -> None:
    for name, value in state.items():
        with contextlib.suppress(AttributeError):  # a group's are fixed, and it has them already
            object.__setattr__(error, name, value)


def is_generator(value: object) -> bool:
    """Whether it is a random generator of which each receiver would get a copy."""
    kinds = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)
    is_torchs = type(value) is getattr(sys.modules.get("torch"), "Generator", None)
    return is_torchs or (issubclass(type(value), kinds) and not global_generator(value))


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


def reduce_memmap(array: Any) -> Any:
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
