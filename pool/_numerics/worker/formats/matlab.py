"""MATLAB's .mat files, for reading. Version 7.3 is HDF5, and SciPy reads the earlier ones."""

import contextlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

from pool._common.errors import ConfigError
from pool._numerics.worker.formats.base import (
    Indivisible,
    Source,
    by_slabs,
    choose,
    need,
    transposed,
)

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_CLASSES = {"double": "float64", "single": "float32", "logical": "bool", "sparse": "float64"}
_CLASSES |= {name: name for name in _INTEGERS}


@contextlib.contextmanager
def open_source(path: Path, name: str | None) -> Iterator[Source | Indivisible]:
    if scipy.io.matlab.matfile_version(str(path))[0] < 2:
        yield Indivisible(partial(_load_old, path, name))
        return
    with need("h5py", "Version 7.3 .mat").File(path, "r") as file:
        name = choose(path, name, (key for key in file if not key.startswith("#")))
        stored = file[name]
        kind = stored.attrs.get("MATLAB_class", b"value")
        kind = kind.decode() if isinstance(kind, bytes) else kind
        _require_numbers(name, kind)
        if "MATLAB_sparse" in stored.attrs:
            yield Indivisible(partial(_load_sparse, stored, kind))
        elif stored.attrs.get("MATLAB_empty"):  # then it holds its shape
            yield Indivisible(partial(np.empty, stored[()].ravel().tolist(), _CLASSES[kind]))
        else:
            dtype = _dtype(kind, is_complex=bool(stored.dtype.names))
            source = by_slabs(stored.shape, dtype, stored.chunks, lambda at: _values(stored[at]))
            yield transposed(source)


def _require_numbers(name: str, kind: str) -> None:
    if kind not in _CLASSES:
        raise ConfigError(
            f"{name!r} is a MATLAB {kind}, and only numeric and logical arrays are read. Save its "
            "arrays as variables of their own, or load it in the notebook."
        )


def _dtype(kind: str, *, is_complex: bool) -> np.dtype[Any]:
    return np.result_type(_CLASSES[kind], np.complex64 if is_complex else bool)


def _values(stored: Any) -> Any:
    if not stored.dtype.names:
        return stored
    values = stored["real"].astype(np.result_type(stored.dtype["real"], np.complex64))
    values.imag = stored["imag"]
    return values


def _load_old(path: Path, name: str | None) -> Any:
    listed = scipy.io.whosmat(str(path))
    classes = {key: kind for key, _, kind in listed if not key.startswith("__")}
    name = choose(path, name, classes)
    _require_numbers(name, classes[name])
    # MATLAB stores doubles in the smallest type that holds them. SciPy's `mat_dtype` would undo
    # that, but drops imaginary parts.
    array = scipy.io.loadmat(str(path), variable_names=[name])[name]
    return array.astype(_dtype(classes[name], is_complex=array.dtype.kind == "c"), copy=False)


def _load_sparse(group: Any, kind: str) -> Any:
    starts = group["jc"][()].astype(np.int64)
    rows = group["ir"][()].astype(np.int64) if "ir" in group else starts[:0]
    values = _values(group["data"][()]) if "data" in group else np.empty(0)
    shape = int(group.attrs["MATLAB_sparse"]), len(starts) - 1
    dtype = _dtype(kind, is_complex=values.dtype.kind == "c")
    return scipy.sparse.csc_array((values.astype(dtype), rows, starts), shape)
