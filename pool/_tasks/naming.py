"""How messages name a user's function, call or item."""

import functools
import reprlib
from collections.abc import Callable
from typing import Any

import numpy as np

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 80


def brief(item: object) -> str:
    return " ".join(_brief.repr(item.item() if isinstance(item, np.generic) else item).split())


def name_of(function: Callable[..., Any]) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


def describe_call(call: functools.partial[Any]) -> str:
    def word(value: object) -> str:
        plain = value is None or isinstance(value, int | float | str)
        return reprlib.repr(value) if plain else f"<{type(value).__name__}>"

    words = [*map(word, call.args), *(f"{k}={word(v)}" for k, v in call.keywords.items())]
    return f"`{name_of(call)}({', '.join(words[:6] + ['...'] * (len(words) > 6))})`"
