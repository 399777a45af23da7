"""Lists of results, in a form that pickles quickly."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def compact(values: list[Any]) -> Sequence[Any]:
    """Iterates as `values` does. NumPy's scalars take microseconds each to pickle one by one."""
    if values and isinstance(values[0], np.number | np.bool_):
        kinds = set(map(type, values))
        if len(kinds) == 1 and kinds != {np.timedelta64}:  # whose units may differ
            array: Any = np.array(values, kinds.pop())
            return array  # type: ignore[no-any-return]
    return values
