"""Functions that remember: those of `functools.cache`, and Numba's, which freeze their globals.

A worker keeps such a function for as long as it looks the same. So its pickle is made to depend on
the variables that it reads, and on how often the notebook has cleared it.
"""

import functools
import importlib
import pickle
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

from pool._common.errors import warn
from pool._serialization.definitions import names_in

Digest = Callable[[Any], bytes]

_stamps: dict[str, bytes] = {}  # of the compiled functions that a worker has loaded


def _values_read(function: Any, seen: set[int]) -> Iterator[Any]:
    """The variables that it reads, also through the other functions of its notebook."""
    seen.add(id(function))
    names = getattr(function, "__globals__", {})
    for name in sorted(names_in(function.__code__)[0] & names.keys() if names else ()):
        inner = getattr(value := names[name], "__dict__", {}).get("__wrapped__", value)
        if type(inner) is not types.FunctionType:
            yield value
        elif inner.__globals__ is names and id(inner) not in seen:
            yield inner.__code__
            yield from _values_read(inner, seen)


def _stamp(function: Any, digest: Digest) -> bytes:
    return digest([digest(value) for value in _values_read(function, set())])


class _CountedClear:
    """Stands in for a function's `cache_clear`."""

    def __init__(self, clear: Callable[[], None]) -> None:
        self.count, self._clear = 0, clear

    def __call__(self) -> None:
        self.count += 1
        self._clear()


def cache_recipe(cached: Any, digest: Digest) -> tuple[Any, ...]:
    if not isinstance(cached.cache_clear, _CountedClear):
        cached.cache_clear = _CountedClear(cached.cache_clear)
    version = cached.cache_clear.count, _stamp(cached.__wrapped__, digest)
    return new_cache, (cached.__wrapped__, cached.cache_parameters(), version)


def new_cache(function: Any, parameters: dict[str, Any], _version: object = None) -> Any:
    return functools.lru_cache(**parameters)(function)


def is_compiled(thing: object) -> bool:
    module = sys.modules.get("numba.core.dispatcher")
    return module is not None and issubclass(type(thing), module.Dispatcher)


def compiled_recipe(dispatcher: Any, digest: Digest) -> Any:
    """Numba's own recipe, after a step that keeps a worker from finding an old compilation."""
    stamp, builds = _stamp(dispatcher.py_func, digest), list(dispatcher.overloads.values())
    first, then = vars(dispatcher).get("_pool_compiled", (None, stamp))
    if not builds or builds[0] is not first:
        dispatcher._pool_compiled = builds[0] if builds else None, stamp
    elif then != stamp:
        dispatcher._pool_compiled, name = (first, stamp), dispatcher.__name__
        warn(
            f"A variable that `{name}` reads has changed since Numba compiled it here. The workers "
            f"use the new value, and the notebook the old one until you call {name}.recompile().",
            "numba",
        )
    rebuild, arguments = dispatcher.__reduce__()
    return _load_compiled, (dispatcher._uuid, stamp, rebuild, pickle.dumps(arguments, 5))


def _load_compiled(key: str, stamp: bytes, rebuild: Callable[..., Any], arguments: bytes) -> Any:
    if _stamps.get(key) != stamp:
        _stamps[key] = stamp
        # All of them, since it may call others. This and `_uuid` are Numba's private parts.
        importlib.import_module("numba.core.dispatcher").Dispatcher._memo.clear()
    return rebuild(*pickle.loads(arguments))
