"""Running the steps of a Dask task on CuPy chunks, so that any formula for NumPy works.

A step is first called as it is. If CuPy refuses a NumPy operand, all operands go to the GPU. If the
step still fails, they all go to host memory, and its result comes back.
"""

import functools
from collections.abc import Callable
from typing import Any

import distributed
import numpy as np
from dask.utils import funcname

from pool._arrays import dask_internals
from pool._gpu import context
from pool._gpu.checksum import checksum
from pool._gpu.moving import device_of, is_array, is_gpu_array, is_movable, to_device, to_host

# The topic of the event by which a worker names a step that ran in host memory.
ON_HOST = "pool-step-on-host"
# How CuPy's errors name an operand that it cannot take, and how it refuses to become one.
_WANTS_GPU = "numpy.ndarray"
_WANTS_HOST = "Implicit conversion to a NumPy array"
_LIBRARIES = ("numpy", "dask", "cupy", "_operator", "builtins", "toolz", "cytoolz")
# Steps in which CuPy takes NaN for the largest number, where NumPy gives NaN.
_SORT_NAN_LAST = ("quantile", "percentile")
_CHANGED = (
    "`{}` had changed its argument by then, so it was not tried again in host memory. Have it "
    'change a copy, or pass device="cpu".'
)
_DEEPEST, _SHORT = 12, 32

_reported: set[tuple[str, str]] = set()


def adapt(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, able to take any mix of NumPy and CuPy arrays."""
    if dask_internals.is_store(function):  # which must not be tried twice
        return functools.partial(_call_on_host, function)
    if dask_internals.is_final_join(function):  # the whole of an array need not fit on one GPU
        return lambda chunks: function(convert(chunks, _as_result))
    return functools.partial(_call, function)


def _as_result(chunk: Any) -> Any:
    """A step's result as NumPy would give it.

    CuPy has no scalars, and gives an array with no axis where NumPy gives one.
    """
    return to_host(chunk)[()] if is_gpu_array(chunk) else chunk


def _call_on_host(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return function(*convert(args, to_host), **convert(kwargs, to_host))


def _call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    operands: list[Any] = []
    convert((args, kwargs), operands.append)
    if not (chunks := list(filter(is_gpu_array, operands))):
        return function(*args, **kwargs)
    # A second try would repeat a change in place, so the first must be known to have made none.
    before = None if _is_library(function, *operands) else list(map(checksum, chunks))

    def has_changed() -> bool:
        return before is not None and before != list(map(checksum, chunks))

    def call_with(is_moved: Callable[[Any], bool]) -> Any:
        moved = convert((args, kwargs), lambda v: to_device(v) if is_moved(v) else v)
        return function(*moved[0], **moved[1])

    with device_of(chunks[0]):
        try:
            if funcname(function).endswith(_SORT_NAN_LAST) and _has_nan(chunks[0]):
                raise ValueError("CuPy's ignores NaN")
            try:
                # A function may well want one array here and another there.
                return call_with(is_gpu_array)
            except (TypeError, ValueError) as error:
                if _WANTS_HOST in str(error) or not any(map(is_movable, operands)) or has_changed():
                    raise
            return call_with(lambda value: is_gpu_array(value) or is_movable(value))
        except Exception as error:
            if isinstance(error, MemoryError) or context.failure():
                raise
            if has_changed():
                error.add_note(_CHANGED.format(funcname(function)))
                raise
            return _through_host(function, args, kwargs, error)


def _is_library(*values: Any) -> bool:
    """Whether every function among the values is one that leaves its arguments alone."""
    return all(
        _is_library(value.func, *value.args, *value.keywords.values())
        if isinstance(value, functools.partial)
        else str(value.__module__).partition(".")[0] in _LIBRARIES
        for value in values
        if callable(value) and hasattr(value, "__module__")
    )


def _has_nan(chunk: Any) -> bool:
    return chunk.dtype.kind == "f" and bool(np.isnan(chunk).any())


def _through_host(function: Callable[..., Any], args: Any, kwargs: Any, refusal: Exception) -> Any:
    try:
        result = _call_on_host(function, *args, **kwargs)
    except Exception as error:
        # A function that is written for CuPy alone has given its real error already.
        is_for_cupy = isinstance(error, TypeError | AttributeError) and _WANTS_GPU in str(error)
        raise (refusal if is_for_cupy else error) from None
    _report(function, refusal)
    return convert(result, lambda value: to_device(value) if is_movable(value) else value)


def _report(function: Callable[..., Any], refusal: Exception) -> None:
    worker = distributed.get_worker()
    if (step := (worker.id, funcname(function))) not in _reported:
        _reported.add(step)
        reason = " ".join(f"{type(refusal).__name__}: {refusal}".split()).partition(". ")[0]
        worker.log_event(ON_HOST, [step[1], reason[:120].rstrip(".")])


def convert(value: Any, change: Callable[[Any], Any], depth: int = _DEEPEST) -> Any:
    """`value`, with `change` applied to what its lists, tuples and dicts hold.

    A long one is entered only if it begins with an array, since most are records, not chunks.
    """
    is_named = isinstance(value, tuple) and hasattr(value, "_make")  # as np.linalg.svd returns
    if not (depth and (is_named or type(value) in (list, tuple, dict))):
        return change(value)
    if len(value) > _SHORT and not _begins_with_array(value):
        return value
    if type(value) is dict:
        return {key: convert(item, change, depth - 1) for key, item in value.items()}
    return getattr(value, "_make", type(value))(convert(item, change, depth - 1) for item in value)


def _begins_with_array(value: Any) -> bool:
    for _ in range(_DEEPEST):
        if type(value) not in (list, tuple, dict) or not value:
            break
        value = next(iter(value.values() if type(value) is dict else value))
    return is_array(value) or isinstance(value, np.generic)


def infer_dtype(function: Callable[..., Any], samples: Any, *rest: Any, **options: Any) -> Any:
    """A Dask task: the dtype that `function` gives for CuPy arrays like the NumPy `samples`."""

    def on_gpu(*args: Any, **kwargs: Any) -> Any:
        return function(*(to_device(a) if type(a) is np.ndarray else a for a in args), **kwargs)

    return dask_internals.infer_dtype(on_gpu, samples, *rest, **options)
