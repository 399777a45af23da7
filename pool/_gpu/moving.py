"""Moving arrays between host memory and GPUs, whichever device is current."""

import contextlib
import importlib
import itertools
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

_NOTHING = contextlib.nullcontext()


def cupy() -> Any:
    """Import CuPy."""
    return importlib.import_module("cupy")


def is_gpu_array(value: object) -> bool:
    return type(value) is getattr(sys.modules.get("cupy"), "ndarray", None)


def is_array(value: object) -> bool:
    """Whether it is a NumPy or a CuPy array."""
    return isinstance(value, np.ndarray) or is_gpu_array(value)


def holds_gpu_array(value: object, depth: int = 4) -> bool:
    """Whether a CuPy array is among the first few items or attributes, down to `depth`."""
    if "cupy" not in sys.modules or is_array(value) or not depth:
        return is_gpu_array(value)
    parts = value if isinstance(value, list | tuple | dict) else getattr(value, "__dict__", {})
    parts = parts.values() if isinstance(parts, Mapping) else parts
    return any(holds_gpu_array(part, depth - 1) for part in itertools.islice(parts, 30))


def fits(dtype: np.dtype[Any]) -> bool:
    """Whether CuPy has that type."""
    return dtype.char in "?bBhHiIlLqQefdFD" and dtype.isnative


def is_movable(value: Any) -> bool:
    """Whether it is a NumPy array that a GPU could hold."""
    return type(value) is np.ndarray and fits(value.dtype)


def device_of(value: Any) -> contextlib.AbstractContextManager[object]:
    """Makes a CuPy array's device current. Does nothing for any other value."""
    return cupy().cuda.Device(value.device.id) if is_gpu_array(value) else _NOTHING


def to_host(value: Any) -> Any:
    """A CuPy array as NumPy, once every stream has finished with it. Any other value as it is."""
    if not is_gpu_array(value):
        return value
    with device_of(value):
        value.device.synchronize()
        return value.get(order="A")


def to_device(array: Any) -> Any:
    """A NumPy or CuPy array on the current device. One that is there already is not copied."""
    if is_gpu_array(array):
        if array.device.id == cupy().cuda.Device().id:
            return array
        array.device.synchronize()
        return array.copy()
    order: Any = "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C"
    # Not cupy.asarray, which goes through pinned host memory, and keeps that for later.
    moved = cupy().empty(array.shape, array.dtype, order)
    moved.set(np.asarray(array, order=order))
    return moved


def together(values: Sequence[Any]) -> Sequence[Any]:
    """Put all the arrays on the current device, if any of the values is a CuPy array."""
    if not any(map(is_gpu_array, values)):
        return values
    return [to_device(v) if is_gpu_array(v) or is_movable(v) else v for v in values]
