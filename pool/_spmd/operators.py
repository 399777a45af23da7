"""Adding and joining the ranks' values, where a library's own + would not give the total."""

import copy
import numbers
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
    """Turn booleans into integers, since + on them is a logical or."""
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
    """Add two ranks' values.

    A label that one side lacks counts as 0 there. pandas would give NaN, and xarray drop it.
    """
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


def join(values: list[Any], axis: int) -> Any:
    """Concatenate the ranks' values along an axis, for `spmd.cat`."""
    first = values[0]
    if axis == 0 and type(first) in (list, tuple) and all(type(v) is type(first) for v in values):
        return type(first)(copy.deepcopy(item) for value in values for item in value)
    # A rank with nothing to add often says so with [], which would turn the result into floats.
    values = [v for v in values if type(v) not in (list, tuple) or v] or values
    first = values[0]
    if type(first) in (str, bytes):
        return first[:0].join(values)
    if any(isinstance(value, np.ma.MaskedArray) for value in values):
        return np.ma.concatenate([np.ma.atleast_1d(value) for value in values], axis)
    if all(map(_is_plain, values)):
        # NumPy hands CuPy arrays to CuPy, so they stay on the GPU.
        return np.concatenate(together([np.atleast_1d(value) for value in values]), axis=axis)
    libraries = {_library(value) for value in values}
    if libraries == {"pandas"}:
        pandas = sys.modules["pandas"]
        if all(isinstance(value, pandas.Series | pandas.DataFrame) for value in values):
            return pandas.concat(values, axis=axis)
        if axis == 0 and all(isinstance(value, pandas.Index) for value in values):
            return first.append(values[1:])
        if axis == 0 and all(isinstance(v, pandas.api.extensions.ExtensionArray) for v in values):
            return pandas.concat(map(pandas.Series, values)).array
    if libraries == {"polars"} and axis in (0, 1):
        if axis and len({len(value) for value in values}) > 1:  # polars would pad with nulls
            raise ValueError("spmd.cat with axis=1 needs frames with the same number of rows.")
        if axis:
            return first.hstack([column for value in values[1:] for column in value.get_columns()])
        # A rank with no rows has often guessed the types.
        filled = [v for v in values if not hasattr(v, "is_empty") or not v.is_empty()]
        return sys.modules["polars"].concat(filled or values[:1]).clone()
    if libraries == {"xarray"} and hasattr(first, "shape"):
        return sys.modules["xarray"].concat(values, first.dims[axis])
    if libraries == {"torch"}:
        return sys.modules["torch"].cat([v.reshape(1) if not v.ndim else v for v in values], axis)
    if libraries == {"scipy"} and axis in (0, 1):
        sparse = sys.modules["scipy.sparse"]
        return (sparse.hstack if axis else sparse.vstack)(values)
    kinds = " and ".join(sorted({type(value).__name__ for value in values}))
    raise TypeError(f"spmd.cat cannot join {kinds}. Use spmd.gather, and join the list yourself.")


def _library(value: object) -> str:
    for kind in type(value).__mro__:
        if (name := kind.__module__.partition(".")[0]) in ("pandas", "xarray", "torch", "scipy"):
            return name
    return type(value).__module__.partition(".")[0]


def _is_plain(value: object) -> bool:
    plain = isinstance(value, np.ndarray | np.generic | numbers.Number | list | tuple | range)
    return plain or _library(value) == "cupy"
