"""Pickling for tasks, whose functions take their globals along and leave a worker's alone."""

import contextlib
import functools
import random
import secrets
import sys
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import xxhash

from pool._common.errors import ConfigError, PoolError, TransferError
from pool._gpu.moving import is_array
from pool._serialization.cloudpickle_internals import class_recipe, taken_globals
from pool._serialization.definitions import names_in
from pool._serialization.pickling import Packer
from pool._serialization.recipes import Reduced, global_generator
from pool._tasks.loans import fill_on_loan
from pool._transport.mailbox import SMALL_BYTES, Payload

Namespace = dict[str, Any]

GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)
_FEW = 16  # values, which are not worth making compact
_snapshots: "weakref.WeakValueDictionary[bytes, Any]" = weakref.WeakValueDictionary()


class TaskPacker(Packer):
    """Pickles a task.

    Also notes the arrays that it meets, and the names in `namespace` that functions use.
    """

    def __init__(self, namespace: Namespace) -> None:
        super().__init__(None, from_notebook=True)
        self._notebook = namespace
        self.readers: dict[types.CodeType, frozenset[str]] = {}
        self.arrays: list[Any] = []
        self.has_generator = False
        self._met: list[Any] = []

    def start_again(self) -> None:
        super().start_again()
        self._met.clear()

    def has_packed(self, value: object) -> bool:
        return id(value) in self.memo.copy()

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, np.generic):
            return NotImplemented
        if type(obj) is IdentityTable:
            return obj.recipe(self._met.copy())
        if hashes_by_identity(type(obj)):
            self._met.append(obj)
        if isinstance(obj, GENERATORS):
            self.has_generator |= not global_generator(obj)
        elif _is_distributed(obj):
            raise TypeError("it is held by the pool's Dask workers; pass its .compute()")
        if type(obj) is types.FunctionType and obj.__globals__ is self._notebook:
            self.readers[obj.__code__] = names_in(obj.__code__)[0]
            self.reads |= self.readers[obj.__code__]
        elif is_array(obj):
            self.arrays.append(obj)
        elif (ipython := sys.modules.get("IPython")) and obj is ipython.get_ipython():
            return ipython.get_ipython, ()
        recipe = super().reducer_override(obj)
        if self.composites:
            raise TypeError(
                "a Composite has a value for each worker, and a task may run on any of them; "
                "pass its .gather() or one entry"
            )
        if type(obj) is types.FunctionType and obj.__code__ in self.readers:
            _add_quoted_globals(obj, recipe)
        if by_value := class_recipe(obj, recipe):
            return tuple(by_value._replace(fill=functools.partial(fill_on_loan, by_value.fill)))
        return recipe


def _add_quoted_globals(function: types.FunctionType, recipe: Any) -> None:
    """Add the globals that only strings name, as in df.query("x > @limit"), to the recipe."""
    names = names_in(function.__code__)[0] & function.__globals__.keys()
    taken_globals(recipe).update({name: function.__globals__[name] for name in sorted(names)})


def holds_generator(value: object) -> bool:
    packer = TaskPacker({})
    with contextlib.suppress(Exception):
        packer.pack(value)
    return packer.has_generator


def _is_distributed(value: object) -> bool:
    distributed = sys.modules.get("distributed")
    is_collection = hasattr(type(value), "__dask_graph__")
    return bool(distributed and is_collection and distributed.futures_of(value))


def pack_for_task(value: object, namespace: Namespace, what: str) -> tuple[Payload, TaskPacker]:
    packer = TaskPacker(namespace)
    try:
        payload = packer.pack(value)
    except PoolError:
        raise
    except Exception as error:
        raise TransferError(
            f"{_culprit(packer.reads, namespace) or what} cannot be sent to the workers "
            f"({type(error).__name__}: {error}). Make it where it is used, or send only the data "
            "that is needed."
        ) from None
    for name in sorted(packer.reads):
        found = namespace.get(name)
        if isinstance(found, GENERATORS) and not global_generator(found):
            raise ConfigError(
                f"`{name}` is a random generator. Each worker would get a copy of it and draw the "
                "same numbers. Use `spmd.rng` in its place, which a seed makes repeatable."
            )
    return payload, packer


def _culprit(names: set[str], namespace: Namespace) -> str | None:
    # Data first: a function fails too if something that it uses does.
    for name in sorted(names & namespace.keys(), key=lambda n: (callable(namespace[n]), n)):
        try:
            TaskPacker(namespace).pack(namespace[name])
        except Exception:
            return f"`{name}`"
    return None


def snapshot(payload: Payload) -> Payload:
    """A copy that later writes cannot reach. Tasks with the same large array share one copy."""

    def copy(buffer: memoryview) -> memoryview:
        if len(buffer) < SMALL_BYTES:
            return memoryview(bytes(buffer))
        key = xxhash.xxh3_128_digest(buffer)
        if (kept := _snapshots.get(key)) is None:
            kept = _snapshots[key] = np.array(buffer)
        return memoryview(kept.data)

    return [copy(buffer) for buffer in payload]


def anchor(namespace: Namespace) -> Callable[[], None]:
    """A function that stands for `namespace`.

    Pickled along with functions from `namespace`, it has their globals on the other side.
    """
    return types.FunctionType((lambda: None).__code__, namespace)


def hashes_by_identity(kind: Any) -> bool:
    is_hashable = kind.__hash__ is not None
    return kind.__hash__ is object.__hash__ or (is_hashable and kind.__eq__ is object.__eq__)


class IdentityTable:
    """Numbers the objects that were pickled before it, of those that hash by identity.

    So a worker's copies can be traced back. It arrives as its first number, the places of the
    copies by their ids, and the copies.
    """

    def __init__(self) -> None:
        self.first = secrets.randbits(127)
        self.members: list[Any] = []

    def recipe(self, members: list[Any]) -> tuple[Any, ...]:
        self.members = members
        places = Reduced((zip, (Reduced((map, (id, members))), range(len(members)))))
        return tuple, ([self.first, Reduced((dict, (places,))), members],)


def _rows(*columns: list[Any]) -> list[Any]:
    return list(zip(*columns, strict=True))


def compact(values: Sequence[Any]) -> Any:
    """Something that unpickles as `values`, a list of items or results, and pickles quickly.

    NumPy's scalars take microseconds each to pickle one by one, which is more than many iterations
    do.
    """
    if not isinstance(values, list) or len(values) < _FEW:
        return values
    first = values[0]
    # The units of timedeltas may differ.
    if isinstance(first, np.number | np.bool_) and not isinstance(first, np.timedelta64):
        if set(map(type, values)) == {type(first)}:
            return Reduced((list, (np.array(values, type(first)),)))
    elif (
        type(first) is tuple
        and any(isinstance(part, np.generic | tuple) for part in first)
        and set(map(type, values)) == {tuple}
        and set(map(len, values)) == {len(first)}
    ):
        columns = ([row[place] for row in values] for place in range(len(first)))
        return Reduced((_rows, tuple(map(compact, columns))))
    return values
