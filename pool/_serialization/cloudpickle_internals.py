"""Every use of cloudpickle's private parts: the layout of its recipes, and its way with classes.

Importing this patches five of its functions, since Dask uses them too. They keep their names, so
a pickle still loads where this package is absent.
"""

import contextlib
import re
import types
import weakref
from collections.abc import Callable, Collection, Container, Iterator
from typing import Any, NamedTuple

import cloudpickle


class ClassRecipe(NamedTuple):
    """How cloudpickle rebuilds a class that cannot be imported. It is a valid reduce value."""

    make: Callable[..., type]
    arguments: tuple[Any, ...]
    state: Any
    no_items: None
    no_pairs: None
    fill: Callable[[type, Any], object]

    @property
    def members(self) -> dict[str, Any]:
        members: dict[str, Any] = self.state[0]
        return members


def class_recipe(thing: object, recipe: Any) -> ClassRecipe | None:
    """`recipe` with its parts named, if `thing` is a class that is pickled by value."""
    is_by_value = isinstance(thing, type) and recipe is not NotImplemented and len(recipe) == 6
    return ClassRecipe(*recipe) if is_by_value else None


_inner = cloudpickle.cloudpickle
_set_state, _enum_state = _inner._class_setstate, _inner._enum_getstate
_make_skeleton, _enum_arguments = _inner._make_skeleton_class, _inner._enum_getnewargs
_code_globals = _inner._extract_code_globals
_MEMBER_STATES = "__member_states__"
_ever_filled: weakref.WeakKeyDictionary[type, set[str]] = weakref.WeakKeyDictionary()
# Asked before a plain cloudpickle, such as Dask's, changes a class. False spares the class.
may_fill: Callable[[type], bool] = lambda cls: True  # noqa: E731


def fill_class(cls: type, state: Any) -> None:
    """Give a class those members, and take away what only earlier versions of it had."""
    members, rest = state
    known = _ever_filled.setdefault(cls, set())
    for name in (known - members.keys()) & vars(cls).keys():
        with contextlib.suppress(AttributeError, TypeError):
            delattr(cls, name)
    known.update(members)
    _set_state(cls, ({k: v for k, v in members.items() if k != _MEMBER_STATES}, rest))
    for name, attributes in members.get(_MEMBER_STATES, {}).items():
        vars(vars(cls)["_member_map_"][name]).update(attributes)


def is_tracked(arguments: tuple[Any, ...]) -> bool:
    """Whether a recipe with these arguments would find a class that is here already."""
    return arguments[-2] in _inner._DYNAMIC_CLASS_TRACKER_BY_ID


@contextlib.contextmanager
def with_recipes(kinds: Collection[type], recipe: Callable[[Any], Any]) -> Iterator[None]:
    """Have every cloudpickle ask `recipe` about objects of those kinds, while this lasts."""
    table = cloudpickle.Pickler._dispatch_table
    table.update(dict.fromkeys(kinds, lambda thing: recipe(thing) or thing.__reduce_ex__(5)))
    try:
        yield
    finally:
        for kind in kinds:
            table.pop(kind, None)


def _replace(function: Callable[..., Any]) -> Callable[..., Any]:
    function.__module__ = _inner.__name__
    setattr(_inner, function.__name__, function)
    return function


@_replace
def _class_setstate(cls: type, state: Any) -> type:
    if may_fill(cls):
        fill_class(cls, state)
    return cls


@_replace
def _enum_getnewargs(cls: Any) -> tuple[Any, ...]:
    """With its aliases too."""
    bases, name, qualname, _, *rest = _enum_arguments(cls)
    return bases, name, qualname, {k: member.value for k, member in cls.__members__.items()}, *rest


@_replace
def _enum_getstate(cls: Any) -> tuple[Any, ...]:
    """With what `__init__` has given each member, and without the enum's own caches."""
    members, rest = _enum_state(cls)
    for name in (*cls.__members__, "_hashable_values_"):
        members.pop(name, None)
    members[_MEMBER_STATES] = {
        name: {key: value for key, value in vars(member).items() if not is_enums_own(key)}
        for name, member in cls.__members__.items()
    }
    return members, rest


@_replace
def _extract_code_globals(code: types.CodeType) -> dict[str, None]:
    names: dict[str, None] = _code_globals(code)
    return names | dict.fromkeys(sorted(names_in_text(code, names)))


def names_in_text(code: types.CodeType, reads: Container[str]) -> set[str]:
    """The globals that code which `reads` those may also look up by text, as in eval("k + 1")."""
    words: set[str] = set()
    if any(name in reads for name in ("eval", "exec", "globals")):
        for constant in code.co_consts:
            if isinstance(constant, types.CodeType):
                words |= names_in_text(constant, reads)
            elif isinstance(constant, str | tuple):
                words.update(re.findall(r"[^\W\d]\w*", str(constant)))
    return words - {*code.co_varnames, *code.co_cellvars, *code.co_freevars}


def is_enums_own(name: str) -> bool:
    return name.startswith("_") and name.endswith("_")


@_replace
def _make_skeleton_class(
    metaclass: Any, name: str, bases: tuple[type, ...], members: Any, tracker: Any, extra: Any
) -> Any:
    """Without running the notebook's hooks again: what they did is among the classes' members."""
    if (known := _inner._DYNAMIC_CLASS_TRACKER_BY_ID.get(tracker)) is not None:
        return known
    hooked = [(base, "__init_subclass__") for b in bases for base in getattr(b, "__mro__", ())]
    hooked += [(meta, hook) for meta in metaclass.__mro__ for hook in ("__new__", "__init__")]
    with contextlib.ExitStack() as undo:
        for cls, hook in hooked:
            if hook in vars(cls) and cls in _inner._DYNAMIC_CLASS_TRACKER_BY_CLASS:
                undo.callback(setattr, cls, hook, vars(cls)[hook])
                delattr(cls, hook)
        return _make_skeleton(metaclass, name, bases, members, tracker, extra)
