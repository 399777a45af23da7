"""Every use of cloudpickle's private parts: the layout of its recipes, and one patch."""

from collections.abc import Callable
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


_fill_class = cloudpickle.cloudpickle._class_setstate


def spare_classes(is_own: Callable[[type], bool]) -> None:
    """Keep cloudpickle from replacing these classes' methods with copies when they come home."""

    def _class_setstate(cls: type, state: Any) -> Any:
        return cls if is_own(cls) else _fill_class(cls, state)

    # Pickles name it, and so other processes find the original.
    _class_setstate.__module__ = _fill_class.__module__
    _class_setstate.__qualname__ = _fill_class.__qualname__
    cloudpickle.cloudpickle._class_setstate = _class_setstate
