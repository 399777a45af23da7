"""Functions and classes that were defined in a notebook or in a cell, and so cannot be imported.

cloudpickle alone gets three things wrong for a pool. A function takes a private copy of its
globals along, so it never sees the worker's variables. A class that comes home has its methods
overwritten by such copies. And a class statement run on every worker makes classes that are
strangers to each other. So here functions are bound to the namespace where they arrive, and
classes are known by a token that is the same in every process.
"""

import builtins
import dis
import functools
import importlib
import inspect
import linecache
import marshal
import re
import secrets
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any

from pool._common.errors import MissingEntryError
from pool._serialization.cloudpickle_internals import (
    ClassRecipe,
    fill_class,
    is_tracked,
    names_in_text,
)
from pool._serialization.loans import fill_on_loan, note_displaced

# A worker's variables. Unused in the notebook, where functions arrive with their own globals.
worker_namespace: dict[str, Any] = {}
# A worker's entries of Composites.
worker_slots: dict[tuple[int, str], Any] = {}
worker_rank = 0
running_block = 0

_PROCESS = secrets.token_hex(8)
_tokens: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()
_classes: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()
_unfilled: weakref.WeakSet[type] = weakref.WeakSet()
# Instances may come back from the workers long after the notebook has rebound a class's name.
_sent_from_notebook: list[type] = []

_FUNCTION_ATTRIBUTES = (
    "__defaults__",
    "__kwdefaults__",
    "__dict__",
    "__doc__",
    "__module__",
    "__name__",
    "__qualname__",
)


def process_token() -> str:
    """The token that tells this process from all others."""
    return _PROCESS


def own_entry(slots: dict[int, tuple[int, str]]) -> Any:
    """What a Composite becomes on a worker."""
    if slots.get(worker_rank) not in worker_slots:
        raise MissingEntryError(f"A Composite in it has no entry on worker {worker_rank}.")
    return worker_slots[slots[worker_rank]]


def own_definition(name: str) -> Any:
    """An import, function or class that a block has defined on this worker."""
    if name not in worker_namespace:
        raise NameError(f"`{name}` was defined in a %%spmd cell, but has been replaced since")
    return worker_namespace[name]


@functools.lru_cache(maxsize=512)
def names_in(code: types.CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The globals that `code` may read, and all the names that it mentions."""
    loads = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
    reads = {step.argval for step in dis.get_instructions(code) if step.opname in loads}
    mentions = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            inner_reads, inner_mentions = names_in(constant)
            reads |= inner_reads
            mentions |= inner_mentions
        elif isinstance(constant, str) and mentions & {"query", "eval"}:
            quoted = re.findall(r"@([^\W\d]\w*)", constant)  # pandas: df.query("x > @limit")
            reads |= {*quoted} - {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
    return frozenset(reads | names_in_text(code, reads)), frozenset(mentions)


def reduce_code(code: types.CodeType) -> tuple[Any, ...]:
    """Pickle code with its file name and cell's text, for tracebacks and compilers like Numba."""
    cached: Any = linecache.cache.get(code.co_filename, ())
    is_cell = len(cached) == 4 and cached[1] is None
    return _load_code, (_dump_code(code), "".join(cached[2]) if is_cell else "")


def _dump_code(code: types.CodeType) -> bytes:
    """Marshal code to the same bytes each time, though later formats depend on reference counts."""
    if sys.version_info < (3, 14):
        return marshal.dumps(code, 2)
    # Only the newest format holds slices. Nothing else refers to the parts of a fresh copy.
    return marshal.dumps(marshal.loads(marshal.dumps(code)))


def _load_code(data: bytes, source: str) -> types.CodeType:
    code: types.CodeType = marshal.loads(data)
    if source:
        entry = (len(source), None, source.splitlines(keepends=True), code.co_filename)
        linecache.cache.setdefault(code.co_filename, entry)
    return code


def reduce_function(
    function: types.FunctionType,
    scope: dict[str, Any] | None = None,
    taken: dict[str, Any] | None = None,
) -> tuple[Any, ...]:
    """Pickle a function by value.

    Its globals will be the worker's variables, or else a copy of `scope` with `taken` added.
    """
    attributes, arguments = _attributes_of(function), (function.__code__, function.__closure__)
    if scope is None:
        return _new_function, arguments, attributes, None, None, _set_attributes
    return _new_function, (*arguments, scope), (attributes, taken), None, None, _fill_function


def _attributes_of(function: types.FunctionType) -> dict[str, Any]:
    attributes = {name: getattr(function, name) for name in _FUNCTION_ATTRIBUTES}
    return attributes | {"__annotations__": _annotations_of(function)}


def _annotations_of(owner: Any) -> dict[str, Any]:
    """Read annotations.

    From Python 3.14 they may name what is not defined, and then travel as text.
    """
    try:
        return inspect.get_annotations(owner)
    except Exception:
        lazy = importlib.import_module("annotationlib")
        return dict(lazy.get_annotations(owner, format=lazy.Format.STRING))


def with_plain_annotations(function: types.FunctionType) -> types.FunctionType:
    """A copy whose annotations can be read."""
    copy = types.FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    _set_attributes(copy, _attributes_of(function))
    return copy


def _new_function(
    code: types.CodeType, closure: Any, scope: dict[str, Any] | None = None
) -> types.FunctionType:
    if scope is not None:
        scope["__builtins__"] = vars(builtins)  # compiled code looks for them, to import
    return types.FunctionType(code, worker_namespace if scope is None else scope, closure=closure)


def _fill_function(function: types.FunctionType, state: Any) -> None:
    attributes, taken = state
    _set_attributes(function, attributes)
    function.__globals__.update(taken)


def _set_attributes(thing: object, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(thing, name, value)


def reduce_cell(cell: types.CellType) -> tuple[Any, ...]:
    """Pickle a closure's cell as an object, so that functions which share a variable still do."""
    try:
        return _new_cell, (), {"cell_contents": cell.cell_contents}, None, None, _set_attributes
    except ValueError:  # not yet assigned
        return _new_cell, ()


def _new_cell() -> types.CellType:
    return types.CellType()


def _register(cls: type, token: str) -> None:
    _tokens[cls] = token
    _classes[token] = cls


def name_cell_classes() -> None:
    """Give the classes that the running cell has defined the same token on every worker."""
    # Not isinstance, which asks the value for its __class__, and a dead proxy raises.
    classes = {
        name: cls
        for name, cls in dict(worker_namespace).items()
        if type(name) is str and issubclass(type(cls), type)
    }
    for name, cls in sorted(classes.items()):
        if cls.__module__ == "__main__" and cls not in _tokens:
            token = f"cell:{running_block}:{name}"
            while token in _classes:  # the cell has bound the name again
                token += "'"
            _register(cls, token)


def class_token(cls: type) -> str:
    """The token by which all processes know a class."""
    return _tokens[cls]


def reduce_class(
    cls: type,
    by_value: ClassRecipe,
    *,
    from_notebook: bool,
    overwrite: bool,
    home: str | None = None,
    lends: bool = False,
) -> tuple[Any, ...]:
    """Wrap cloudpickle's recipe. `home` is the token of a destination that keeps its classes.

    If it `lends`, the class has these members for one task only.
    """
    if cls not in _tokens:
        name_cell_classes()
    if cls not in _tokens:
        _register(cls, f"{_PROCESS}:{secrets.token_hex(8)}")
        if from_notebook:
            _sent_from_notebook.append(cls)
    token = _tokens[cls]
    if home is not None and token.startswith(home):
        return _own_class, (token,)
    members = by_value.members
    # Python adds these to a class as it is used, which would make the class look changed.
    members.pop("__slotnames__", None)
    if sys.version_info >= (3, 14):
        for name in ("__annotate_func__", "__annotations_cache__"):
            members.pop(name, None)
        members["__annotations__"] = _annotations_of(cls)
    if members.get("__annotations__") == {}:
        del members["__annotations__"]
    overwrite = overwrite and token.startswith(_PROCESS)
    setter: Any = functools.partial(_fill_class, fill_class, overwrite)
    if lends:
        setter = functools.partial(fill_on_loan, setter)
    arguments = (token, by_value.make, by_value.arguments)
    return _find_class, arguments, by_value.state, None, None, setter


def _own_class(token: str) -> type:
    return _classes[token]


def _find_class(token: str, make: Callable[..., type], arguments: tuple[Any, ...]) -> type:
    if token not in _classes:
        name_cell_classes()
    if (cls := _classes.get(token)) is None:
        came_with_dask = is_tracked(arguments)
        _classes[token] = cls = make(*arguments)
        _tokens.setdefault(cls, token)
        if not came_with_dask:
            _unfilled.add(cls)
    return cls


def _fill_class(fill: Callable[..., object], overwrite: bool, cls: type, state: Any) -> bool:
    """Returns whether the class was new. What older releases pickled calls it too."""
    is_new = cls in _unfilled
    if overwrite or is_new:
        fill(cls, state)
        _unfilled.discard(cls)
    return is_new


def before_foreign_fill(cls: type) -> bool:
    """On a worker, as `cloudpickle_internals.may_fill`."""
    if cls in _tokens:
        note_displaced(cls)
    return True


def imported_submodules(module: str, mentions: frozenset[str] | set[str]) -> list[str]:
    """List the submodules that code may use.

    After `import a.b`, code reaches `a.b` through `a` alone, so workers must import it too.
    """
    found = [name for part in mentions if (name := f"{module}.{part}") in sys.modules]
    return [*found, *(deeper for name in found for deeper in imported_submodules(name, mentions))]


LOADERS = (_load_code, _new_function, _fill_function, _set_attributes, _new_cell)
