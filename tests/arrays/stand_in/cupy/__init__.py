"""A stand-in for CuPy, for hosts without a GPU. It computes with NumPy, and refuses as CuPy does.

An array never turns into NumPy's unasked, never mixes with NumPy's, and cannot be made read-only.
`traffic` counts the bytes copied each way, and `limit` is the largest array that fits.
"""

import math
import sys
import types

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

__version__ = "14.0.0"
traffic = {"to_gpu": 0, "to_host": 0}
limit = 2**26
newaxis = None


class OutOfMemoryError(MemoryError):
    __module__ = "cupy.cuda.memory"

    def __str__(self):
        return f"Out of memory allocating {self.args[0]:,} bytes."


class ndarray(NDArrayOperatorsMixin):
    __array_priority__ = 100
    device = types.SimpleNamespace(id=0)

    def __init__(self, values):
        if values.dtype.kind not in "biufc":
            raise ValueError(f"Unsupported dtype {values.dtype}")
        if values.nbytes > limit:
            raise OutOfMemoryError(values.nbytes)
        self._values = values

    def __getattr__(self, name):
        if name.startswith("_") or name in ("flags", "setflags", "base", "data"):
            raise AttributeError(name)
        found = getattr(self._values, name)
        return _on_device(found) if callable(found) else _wrap(found)

    shape = property(lambda self: self._values.shape)
    dtype = property(lambda self: self._values.dtype)

    def get(self, order="C"):
        traffic["to_host"] += self.nbytes
        return self._values.copy(order)

    def __array__(self, dtype=None, copy=None):
        raise TypeError(
            "Implicit conversion to a NumPy array is not allowed. "
            "Please use `.get()` to construct a NumPy array explicitly."
        )

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        return _on_device(getattr(ufunc, method))(*inputs, **kwargs)

    def __array_function__(self, function, kinds, args, kwargs):
        return _on_device(function)(*args, **kwargs)

    def __getitem__(self, index):
        return _wrap(self._values[_unwrap(index, strict=False)])

    def __setitem__(self, index, value):
        self._values[_unwrap(index, strict=False)] = _unwrap(value)

    def __reduce__(self):
        return array, (self.get(),)

    def __len__(self):
        return len(self._values)

    def __bool__(self):
        return bool(self._values)

    def __int__(self):
        return int(self._values)

    def __float__(self):
        return float(self._values)

    def __repr__(self):
        return repr(self._values)


def _unwrap(value, strict=True):
    if isinstance(value, ndarray):
        return value._values
    if isinstance(value, np.ndarray) and strict:
        raise TypeError(f"Unsupported type {type(value)}")
    if type(value) in (list, tuple):
        return type(value)(_unwrap(item, strict) for item in value)
    return value


def _wrap(value):
    if isinstance(value, np.ndarray | np.generic):
        return ndarray(np.asarray(value))  # a reduction stays on the device too
    return tuple(map(_wrap, value)) if isinstance(value, tuple) else value


def _on_device(function):
    def call(*args, **kwargs):
        try:
            return _wrap(function(*_unwrap(args), **{k: _unwrap(v) for k, v in kwargs.items()}))
        except MemoryError as error:
            if not hasattr(error, "shape"):  # not NumPy's
                raise
            raise OutOfMemoryError(math.prod(error.shape) * error.dtype.itemsize) from None

    return call


def array(values, dtype=None):
    traffic["to_gpu"] += values.nbytes if isinstance(values, np.ndarray) else 0
    return ndarray(np.array(_unwrap(values, strict=False), dtype))


def asarray(values, dtype=None):
    unchanged = isinstance(values, ndarray) and dtype in (None, values.dtype)
    return values if unchanged else array(values, dtype)


def asnumpy(values):
    return values.get() if isinstance(values, ndarray) else np.asarray(values)


def _default_rng(seed=None):
    return types.SimpleNamespace(random=_on_device(np.random.default_rng(seed).random))


random = types.SimpleNamespace(default_rng=_default_rng)
sys.modules["cupy.cuda.memory"] = types.SimpleNamespace(OutOfMemoryError=OutOfMemoryError)


def __getattr__(name):
    if name.startswith("_"):
        raise AttributeError(name)
    return _on_device(getattr(np, name))
