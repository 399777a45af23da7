"""`spmd.plus`: where a library's own + would not give the total over the ranks."""

import sys
from typing import Any

import numpy as np

from pool._gpu.moving import together

# Asked first, since most sums are of these.
_UNLABELLED = frozenset({int, float, np.int64, np.float64, np.ndarray})


def _is_of(value: object, library: str, *kinds: str) -> bool:
    module = sys.modules.get(library)
    return module is not None and isinstance(value, tuple(getattr(module, kind) for kind in kinds))


def countable(value: Any) -> Any:
    """With booleans as integers, since + on them is a logical or."""
    if type(value) not in _UNLABELLED:
        if _is_of(value, "pandas", "DataFrame"):
            value = value.copy(deep=False)
            for place in [place for place, dtype in enumerate(value.dtypes) if dtype.kind == "b"]:
                value.isetitem(place, countable(value.iloc[:, place].array))
            return value
        if _is_of(value, "xarray", "Dataset"):
            return value.map(countable, keep_attrs=True)
        if _is_of(value, "torch", "Tensor"):
            return value.long() if value.dtype == sys.modules["torch"].bool else value
    dtype = getattr(value, "dtype", None)
    if getattr(dtype, "kind", None) != "b" or not hasattr(value, "astype"):
        return value
    return value.astype("Int64" if _may_be_missing(dtype) else np.int64)


def _may_be_missing(dtype: object) -> bool:
    return _is_of(dtype, "pandas", "BooleanDtype", "ArrowDtype")


def add(left: Any, right: Any) -> Any:
    """A label that one side lacks counts as 0 there. pandas would give NaN, and xarray drop it."""
    if type(left) not in _UNLABELLED and type(left) is type(right):
        if _is_of(left, "pandas", "Series", "DataFrame"):
            for axis in ("index", "columns")[: left.ndim]:
                ours, theirs = getattr(left, axis), getattr(right, axis)
                if not ours.equals(theirs) and ours.is_unique and theirs.is_unique:
                    both = {axis: ours.union(theirs), "fill_value": 0}
                    left, right = left.reindex(**both), right.reindex(**both)
        elif _is_of(left, "xarray", "DataArray", "Dataset"):
            left, right = sys.modules["xarray"].align(left, right, join="outer", fill_value=0)
    elif type(left) is not type(right):
        left, right = together([left, right])
    return left + right
