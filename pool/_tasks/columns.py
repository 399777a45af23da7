"""Lists of items and results, in a form that pickles quickly.

NumPy's scalars take microseconds each to pickle one by one, which is more than many iterations do.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

_FEW = 16


class _Later:
    """Unpickles as the result of a call."""

    def __init__(self, make: Callable[..., list[Any]], *parts: Any) -> None:
        self._recipe = make, parts

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe


def _rows(*columns: list[Any]) -> list[Any]:
    return list(zip(*columns, strict=True))


def compact(values: Sequence[Any]) -> Any:
    """Something that unpickles as `values`."""
    if not isinstance(values, list) or len(values) < _FEW:
        return values
    first = values[0]
    # The units of timedeltas may differ.
    if isinstance(first, np.number | np.bool_) and not isinstance(first, np.timedelta64):
        if set(map(type, values)) == {type(first)}:
            return _Later(list, np.array(values, type(first)))
    elif (
        type(first) is tuple
        and any(isinstance(part, np.generic | tuple) for part in first)
        and set(map(type, values)) == {tuple}
        and set(map(len, values)) == {len(first)}
    ):
        columns = ([row[place] for row in values] for place in range(len(first)))
        return _Later(_rows, *map(compact, columns))
    return values
