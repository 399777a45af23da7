"""Variables of which each iteration uses only its own part, so that only that part travels."""

import ast
import collections
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pool._gpu.moving import device_of, is_array, is_gpu_array, to_device
from pool._tasks import identities
from pool._tasks.mutation import ATOMS, can_change
from pool._tasks.packing import Namespace
from pool._tasks.parfor.syntax import Source, is_store, names_in

_DICTS = (dict, collections.defaultdict, collections.Counter, collections.OrderedDict)
POSITION = "_pool_at"


class NotSliced(Exception):
    """A variable cannot be sliced.

    Its text, if any, says why the iterations' parts are not their own.
    """


class IdentityKeys(NotSliced):
    """A part would travel with copies of its keys, which are other keys."""


def _is_plain_array(value: object) -> bool:
    return type(value) in (np.ndarray, np.memmap) or is_gpu_array(value)


def can_slice(value: object) -> bool:
    return type(value) in (list, tuple, *_DICTS) or _is_plain_array(value)


@dataclass
class Sliced:
    """A variable of which each iteration gets only its own part."""

    name: str
    value: Any
    keys: Any  # for each iteration; for an array, one such sequence for each sliced axis
    axis: int  # the first that is sliced
    subscripts: list[ast.Subscript]
    is_written: bool = False
    replaces_parts: bool = False

    def rewrite(self) -> None:
        """Make the loop find parts by position, since a worker holds its chunk's side by side."""
        if isinstance(self.value, dict):
            return
        count = len(self.keys) if is_array(self.value) else 1
        for subscript in self.subscripts:
            position = ast.Name(POSITION, ast.Load())
            if isinstance(subscript.slice, ast.Tuple):
                entries = subscript.slice.elts
                first = self.axis % len(entries)
                entries[first : first + count] = [position]
            else:
                subscript.slice = position

    def _index(self, start: int, stop: int) -> tuple[Any, ...]:
        index = [keys[start:stop] for keys in self.keys]
        if len(index) == 1 and isinstance(run := index[0], range) and run.step > 0:
            index = [slice(run.start, run.stop, run.step)]
        return (*[slice(None)] * (self.axis % self.value.ndim), *index)

    def take(self, start: int, stop: int) -> Any:
        if is_array(self.value):
            whole = self.value if is_gpu_array(self.value) else np.asarray(self.value)
            with device_of(whole):
                return whole[self._index(start, stop)]
        if not isinstance(self.value, dict):
            return type(self.value)([self.value[key] for key in self.keys[start:stop]])
        parts = {key: self.value[key] for key in self.keys[start:stop] if key in self.value}
        if isinstance(self.value, collections.defaultdict):
            return collections.defaultdict(self.value.default_factory, parts)
        return type(self.value)(parts)

    def put(self, start: int, stop: int, parts: Any) -> None:
        """Store the parts that a chunk changed.

        `parts` may go on past `stop`, for iterations that were handed back.
        """
        if is_array(self.value):
            done = (*[slice(None)] * (self.axis % self.value.ndim), slice(stop - start))
            with device_of(self.value):
                parts = to_device(parts) if is_gpu_array(self.value) else parts
                self.value[self._index(start, stop)] = parts[done]
            return
        keys = self.keys[start:stop]
        if isinstance(self.value, dict):
            pairs = [(key, parts[key]) for key in keys if key in parts]
        else:
            pairs = list(zip(keys, parts, strict=False))
        for key, part in pairs:
            is_new = isinstance(self.value, dict) and key not in self.value
            if self.replaces_parts or is_new or not _refill(self.value[key], part):
                self.value[key] = part

    def identity_keys(self) -> list[Any]:
        """Its parts' keys that compare by identity, and those inside its first parts."""
        if is_array(self.value):
            return []
        is_keyed = isinstance(self.value, dict) and can_change(self.keys)
        first = self.take(0, 100)
        inside = identities.keys_inside(list(first.values()) if isinstance(first, dict) else first)
        return [*identities.among(self.keys if is_keyed else ()), *inside]

    def require_separate_parts(self) -> None:
        """Refuse shared parts in a loop that changes them.

        `[[0] * 3] * 3` is one row, three times.
        """
        if is_array(self.value):
            return
        whole = self.value.values() if isinstance(self.value, dict) else self.value
        changeable = [id(part) for part in whole if type(part) not in ATOMS]
        if len(set(changeable)) < len(changeable):
            raise NotSliced(f"`{self.name}` holds one object in several places")


def _refill(old: Any, new: Any) -> bool:
    """Change `old` in place, as the serial loop would have, for others that refer to it."""
    if type(old) is not type(new):
        return False
    if isinstance(old, list) or (is_array(old) and old.ndim and old.shape == new.shape):
        old[:] = new
    elif type(old) in (*_DICTS, set):
        old.clear()
        old.update(new)
    elif _is_plain_object(old):
        vars(old).clear()
        vars(old).update(vars(new))
    else:
        return False
    return True


def _is_plain_object(value: object) -> bool:
    """Whether its attributes are all that there is to it."""
    try:
        recipe: Any = value.__reduce_ex__(5)
        _, arguments, state, *rest = recipe
    except Exception:
        return False
    is_all = isinstance(state, dict) and state.keys() == getattr(value, "__dict__", {}).keys()
    return is_all and len(arguments) <= 1 and not any(rest)


class Slicer:
    """Decides which variables can be sliced.

    `steady` are the notebook's names that the loop leaves alone.
    """

    def __init__(
        self, source: Source, namespace: Namespace, items: Sequence[Any], steady: set[str]
    ) -> None:
        self._source = source
        self._namespace = namespace
        self._items = items
        self.count = len(items)
        self._steady = steady
        self._targets = {t for t in source.targets if not any(map(is_store, source.uses[t]))}

    def slice(self, name: str, uses: list[ast.Name]) -> Sliced:
        value, parents = self._namespace[name], self._source.parents
        subscripts = [
            outer
            for use in uses
            if isinstance(outer := parents[use], ast.Subscript) and outer.value is use
        ]
        if not uses or len(subscripts) < len(uses):
            raise NotSliced
        if _is_plain_array(value):
            axis, keys = self._array_keys(name, subscripts, value.shape)
            return Sliced(name, value, keys, axis, subscripts)
        if not can_slice(value):
            raise NotSliced
        key = self._common([subscript.slice for subscript in subscripts])
        if key is None:
            raise NotSliced
        found = self._evaluate(key)
        if not isinstance(value, dict):
            found = _in_bounds(name, found, len(value))
        _require_distinct(name, [found])
        sliced = Sliced(name, value, found, 0, subscripts)
        if strangers := sliced.identity_keys():
            # An input's parts travel with the items, so there an item still finds itself.
            own = set(map(id, identities.among(self._items))) if name in self._steady else ()
            if identities.copied(key for key in strangers if id(key) not in own):
                raise IdentityKeys
        return sliced

    def foresee(self, key: ast.expr) -> Sequence[Any]:
        """The value of `key` in each iteration, if nothing but the loop's item can change it."""
        if not self._is_foreseeable(key):
            raise NotSliced
        return self._evaluate(key)

    def _is_foreseeable(self, node: ast.AST) -> bool:
        match node:
            case ast.Name(name):
                is_fixed = name in self._targets | self._steady and name not in self._source.defined
                return is_fixed and node in self._source.uses[name]
            case ast.Call(ast.Name("str"), [only], []):
                is_builtin = "str" not in self._namespace and not self._source.is_rebound("str")
                return is_builtin and self._is_foreseeable(only)
            case ast.Attribute(ast.Name(name) as row, "Index") if name in self._targets:
                return self._is_foreseeable(row) and all(isinstance(i, tuple) for i in self._items)
            case ast.Subscript(ast.Name(name)) if name in self._steady:
                pass
            case ast.Constant() | ast.BinOp() | ast.JoinedStr() | ast.FormattedValue():
                pass
            case _:
                return False
        parts = (part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr))
        return all(map(self._is_foreseeable, parts))

    def _array_keys(
        self, name: str, subscripts: list[ast.Subscript], shape: tuple[int, ...]
    ) -> tuple[int, list[Any]]:
        indexes = [
            s.slice.elts if isinstance(s.slice, ast.Tuple) else [s.slice] for s in subscripts
        ]
        columns = list(zip(*indexes, strict=False))[: len(shape)]
        keys = [self._common(column) for column in columns]
        axis = next((place for place, key in enumerate(keys) if key is not None), None)
        if axis is None:
            raise NotSliced
        chosen = [keys[axis]]
        while axis == 0 and len(chosen) < len(keys) and keys[len(chosen)] is not None:
            chosen.append(keys[len(chosen)])
        if all(len(index) == 2 and ast.unparse(index[0]) == "..." for index in indexes):
            axis = -1
        elif not all(self._is_one_axis(entry) for column in columns[:axis] for entry in column):
            raise NotSliced
        axes = [self._evaluate(key) for key in chosen if key is not None]
        # As in `for index in np.ndindex(a.shape): a[index] = ...`.
        if max(map(len, indexes)) == 1 and all(type(key) is tuple for key in axes[0]):
            lengths = set(map(len, axes[0]))
            if len(lengths) == 1 and 0 < lengths.pop() <= len(shape):
                axes = list(zip(*axes[0], strict=True))
        found = [_in_bounds(name, own, shape[axis + place]) for place, own in enumerate(axes)]
        _require_distinct(name, found)
        return axis, found

    def _is_one_axis(self, entry: ast.expr) -> bool:
        """Whether an index takes exactly one axis.

        None, ... and a mask would move the entries after them to other axes.
        """
        match entry:
            case ast.Slice() | ast.Constant(int()):
                return True
            case ast.Name(name) if stores := list(filter(is_store, self._source.uses[name])):
                loops = [self._source.parents[store] for store in stores]
                return all(
                    isinstance(loop, ast.For) and ast.unparse(loop.iter).startswith("range(")
                    for loop in loops
                )
        return False

    def _common(self, keys: Sequence[ast.expr]) -> ast.expr | None:
        """The one expression that they all are, if the loop's item alone decides it."""
        key, names = keys[0], names_in(keys[0])
        plain = (ast.Name, ast.Constant, ast.BinOp, ast.UnaryOp, ast.Tuple)
        named = (node for other in keys for node in ast.walk(other) if isinstance(node, ast.Name))
        if (
            len(set(map(ast.dump, keys))) == 1
            and names & self._targets
            and names <= self._targets | self._steady
            and all(isinstance(n, plain) for n in ast.walk(key) if isinstance(n, ast.expr))
            and all(node in self._source.uses[node.id] for node in named)
        ):
            return key
        return None

    def _evaluate(self, key: ast.expr) -> Sequence[Any]:
        target = ast.unparse(self._source.loop.target)
        if ast.unparse(key) == target and isinstance(key, ast.Name):
            return self._items
        scope = {name: self._namespace[name] for name in names_in(key) & self._steady}
        try:
            keys: list[Any] = eval(
                f"[{ast.unparse(key)} for {target} in _pool_items]",
                scope | {"_pool_items": self._items},
            )
        except Exception:  # the iteration concerned will raise it too, and be named
            raise NotSliced from None
        return keys


def _in_bounds(name: str, keys: Sequence[Any], length: int) -> Any:
    if isinstance(keys, range) and min(keys[0], keys[-1]) >= 0 and max(keys[0], keys[-1]) < length:
        return keys
    if not all(
        issubclass(kind, int | np.integer) and kind is not bool for kind in {*map(type, keys)}
    ):
        raise NotSliced(f"the indexes of `{name}` are not whole numbers, so they may overlap")
    if min(keys) < -length or max(keys) >= length:
        raise NotSliced(f"the loop's indexes go past the end of `{name}`, whose length is {length}")
    return np.array(keys, np.int64) % length


def _require_distinct(name: str, axes: list[Any]) -> None:
    if any(isinstance(keys, range) for keys in axes):
        return
    columns = [keys.tolist() if isinstance(keys, np.ndarray) else keys for keys in axes]
    try:
        distinct = set(zip(*columns, strict=True) if len(axes) > 1 else columns[0])
    except TypeError:
        raise NotSliced from None
    if len(distinct) < len(axes[0]):
        raise NotSliced(f"several iterations use the same part of `{name}`")
