"""Pickling for tasks, whose functions take their globals along and leave a worker's alone."""

import builtins
import contextlib
import functools
import secrets
import sys
import types
from collections.abc import Container, Sequence
from typing import Any

import numpy as np

from pool._common.errors import ConfigError, PoolError, TransferError
from pool._gpu.moving import is_array
from pool._serialization import definitions
from pool._serialization.cloudpickle_internals import ClassRecipe
from pool._serialization.pickling import Packer
from pool._serialization.recipes import Reduced, is_generator
from pool._transport.mailbox import Payload

Namespace = dict[str, Any]

_FEW = 16  # values, which are not worth making compact
_MODULE_FACTS = ("__name__", "__package__", "__path__", "__file__")
_NEVER_LARGE = (type(None), bool, int, float, type, types.FunctionType, types.ModuleType)


class _Scope:
    """Arrives as the globals that a task's functions from the notebook share."""


SCOPE: Any = _Scope()


class TaskPacker(Packer):
    """Pickles a task.

    Also notes the arrays that it meets, and the names in `namespace` that functions use. A name
    that is missing there is taken from the worker, if it is among those that blocks have `defined`.
    """

    def __init__(self, namespace: Namespace, defined: Container[str] = ()) -> None:
        super().__init__(namespace, from_notebook=True)
        self.namespace = namespace
        self.readers: dict[types.CodeType, frozenset[str]] = {}
        self.from_blocks: set[str] = set()
        self.arrays: list[Any] = []
        self.classes: list[type] = []
        self.constants: list[Any] = []
        self.generators: list[Any] = []
        self._defined = defined
        self._met: list[Any] = []

    def start_again(self) -> None:
        super().start_again()
        self._met.clear()

    def unique_globals(self) -> dict[str, Any]:
        """The variables that went along and equal only themselves. No item may be a copy of one."""
        taken = {name for reads in self.readers.values() for name in reads} & self.namespace.keys()
        values = {id(self.namespace[name]): name for name in sorted(taken)}
        met = set(map(id, self._met)) - set(map(id, self.generators))
        found = {name: self.namespace[name] for key, name in values.items() if key in met}
        return {name: value for name, value in found.items() if not isinstance(value, type)}

    def has_packed(self, value: object) -> bool:
        return id(value) in self.memo.copy()

    def reduce(self, obj: Any) -> Any:
        if isinstance(obj, np.generic):
            return NotImplemented
        if type(obj) is types.CodeType:
            return definitions.reduce_code(obj)
        if obj is SCOPE:
            return dict, ({n: self.namespace[n] for n in _MODULE_FACTS if n in self.namespace},)
        if type(obj) is IdentityTable:
            return obj.recipe(self._met.copy())
        if hashes_by_identity(type(obj)):
            self._met.append(obj)
        if is_generator(obj):
            self.generators.append(obj)
        elif _is_distributed(obj):
            raise TypeError("it is held by the pool's Dask workers; pass its .compute()")
        if is_array(obj):
            self.arrays.append(obj)
        elif (ipython := sys.modules.get("IPython")) and obj is ipython.get_ipython():
            return ipython.get_ipython, ()
        recipe = super().reduce(obj)
        if self.composites and self.composites[-1] is obj:
            raise _composite_error(obj, self.namespace)
        return recipe

    def reduce_function(self, function: types.FunctionType) -> tuple[Any, ...]:
        reads, mentions = definitions.names_in(function.__code__)
        self.readers[function.__code__], taken = reads, {}
        for name in sorted(reads):
            if name in self.namespace:
                taken[name] = self.namespace[name]
            elif name in self._defined and not hasattr(builtins, name):
                taken[name] = Reduced((definitions.own_definition, (name,)))
                self.from_blocks.add(name)
        if submodules := [
            sys.modules[name]
            for value in (*taken.values(), *_closure_of(function))
            if type(value) is types.ModuleType
            for name in definitions.imported_submodules(value.__name__, mentions)
        ]:
            taken["__submodules__"] = submodules
        return definitions.reduce_function(function, SCOPE, taken)

    def reduce_class(self, cls: type, by_value: ClassRecipe) -> tuple[Any, ...]:
        self.classes.append(cls)
        return definitions.reduce_class(
            cls, by_value, from_notebook=True, overwrite=True, lends=True
        )


def _closure_of(function: types.FunctionType) -> list[Any]:
    values = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # not yet assigned
            values.append(cell.cell_contents)
    return values


def parts_of(call: functools.partial[Any], namespace: Namespace) -> list[Any]:
    """The values in a call that may be large, and that the next call may have too."""
    parts = [*call.args, *call.keywords.values()]
    if type(call.func) is types.FunctionType and call.func.__globals__ is namespace:
        names = sorted(definitions.names_in(call.func.__code__)[0] & namespace.keys())
        parts[:0] = [*map(namespace.__getitem__, names), *_closure_of(call.func)]
    elif type(call.func) is types.MethodType:
        parts.insert(0, call.func.__self__)
    return [part for part in parts if type(part) not in _NEVER_LARGE]


def _composite_error(composite: Any, namespace: Namespace) -> TransferError:
    names = (name for name, value in namespace.items() if value is composite and name[0] != "_")
    name = next(names, composite._name or "x")
    return TransferError(
        f"`{name}` cannot be sent with a task: it is a Composite, with a value on each worker, "
        f"and a task may run on any of them. For each worker's own, write "
        f"`own = p.constant({name})`, and use `own.value`. Or pass its .gather() or one entry."
    )


def holds_generator(value: object) -> bool:
    packer = TaskPacker({})
    with contextlib.suppress(Exception):
        packer.pack(value)
    return bool(packer.generators)


def _is_distributed(value: object) -> bool:
    distributed = sys.modules.get("distributed")
    is_collection = hasattr(type(value), "__dask_graph__")
    return bool(distributed and is_collection and distributed.futures_of(value))


def pack_for_task(
    value: object,
    namespace: Namespace,
    defined: Container[str],
    what: str,
    first: Sequence[object] = (),
    present: Sequence[object] = (),
) -> tuple[Payload, TaskPacker]:
    packer = TaskPacker(namespace, defined)
    try:
        payload = packer.pack(value, present, first)
    except PoolError:
        raise
    except Exception as error:
        raise TransferError(
            f"{_culprit(packer.reads, namespace) or what} cannot be sent to the workers "
            f"({type(error).__name__}: {error}). Make it where it is used, or send only the data "
            "that is needed."
        ) from None
    for name in sorted(packer.reads):
        if is_generator(namespace.get(name)):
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
