"""`spmd.cat`: joining the ranks' values, each kind by its own library."""

import copy
import numbers
import sys
from typing import Any

import numpy as np

from pool._gpu.moving import together


def join(values: list[Any], axis: int) -> Any:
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
