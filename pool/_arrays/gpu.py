"""CuPy chunks on a worker.

The notebook may have no CuPy, so to it every array is NumPy's: results, types and errors are
translated on their way out, and NumPy operands are moved to the GPU when they meet a chunk.
"""

import contextlib
import functools
import importlib
import io
import pickle
import sys
from collections.abc import Callable, Iterator
from typing import Any

import cloudpickle
import numpy as np
from dask.utils import format_bytes
from distributed.protocol.serialize import register_serialization_family

from pool._arrays import internals
from pool._comm import definitions
from pool._comm.pickling import is_gpu_array
from pool._gpu import visible_gpus
from pool._running import process

_FAMILY = "pool-gpu"


def cupy() -> Any:
    return importlib.import_module("cupy")


def obstacle() -> str:
    """What this worker has in place of a GPU that computes. Empty if it has one."""
    if not visible_gpus():
        return "no GPU"
    try:
        float((cupy().ones(1) + 1).sum())
    except MemoryError:
        pass  # it works, and running out has an error of its own
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            return "a GPU but no CuPy (install jupyter-pool[cuda12] or jupyter-pool[cuda13])"
        detail = " ".join(str(error).split())[:300]
        return f"a GPU on which CuPy fails ({type(error).__name__}: {detail})"
    return ""


def fits(dtype: np.dtype[Any]) -> bool:
    """Whether CuPy has that type."""
    return dtype.char in "?bBhHiIlLqQefdFD" and dtype.isnative


def is_cupys(kind: object) -> bool:
    return str(getattr(kind, "__module__", "")).startswith("cupy")


def to_host(value: Any) -> Any:
    return value.get(order="A") if is_gpu_array(value) else value


@contextlib.contextmanager
def plain_errors(doing: str) -> Iterator[None]:
    """CuPy's own errors could not be loaded in the notebook."""
    try:
        yield
    except Exception as error:
        if not is_cupys(type(error)):
            raise
        plain = _translate(error, doing)
        try:
            raise plain.with_traceback(error.__traceback__) from None
        finally:
            plain.__context__ = None  # Dask would send it along


def _translate(error: Exception, doing: str) -> Exception:
    where = f"Worker {definitions.worker_rank} on {process.host}"
    if not isinstance(error, MemoryError):
        return RuntimeError(f"{where} raised {type(error).__name__} {doing}: {error}")
    device = next(iter(visible_gpus()), None)
    name = f"{device.name}, {device.pci}, {format_bytes(device.memory)}" if device else "unknown"
    return MemoryError(
        f"{where} ran out of memory on its GPU ({name}) {doing}. CuPy says: {error}\n"
        "Delete arrays that you no longer need, use a smaller dtype, more GPUs or fewer "
        'workers on each, or pass device="cpu".'
    )


def run_task(task: Any, inputs: Any) -> Any:
    with plain_errors(f"in the task {task.key!r}"):
        return (internals.wrap_calls(task, _bridge) if "cupy" in sys.modules else task)(inputs)


def _bridge(function: Callable[..., Any]) -> Callable[..., Any]:
    from dask.array.core import finalize  # slow to load, and only GPU workers come here

    if function is finalize:  # the whole of an array need not fit on one GPU
        return lambda chunks: finalize(_convert(chunks, to_host))
    return functools.partial(_call, function)


def _call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    try:
        return function(*args, **kwargs)
    except (TypeError, ValueError):
        kinds: set[str] = set()
        _convert(args, lambda value: kinds.add(_whereabouts(value)))
        if not kinds >= {"gpu", "cpu"}:
            raise
    # Only after a refusal: a function may well want one array here and another there.
    moved = _convert(args, lambda v: cupy().asarray(v) if _whereabouts(v) == "cpu" else v)
    return function(*moved, **kwargs)


def _whereabouts(value: object) -> str:
    if is_gpu_array(value):
        return "gpu"
    return "cpu" if type(value) is np.ndarray and fits(value.dtype) else ""


def _convert(value: Any, convert: Callable[[Any], Any]) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_convert(item, convert) for item in value)
    if type(value) is dict:
        return {key: _convert(item, convert) for key, item in value.items()}
    return convert(value)


def serializers() -> list[str] | None:
    """How this worker's data must be packed, if not in Dask's own way."""
    return [_FAMILY, "error"] if "cupy" in sys.modules else None


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if is_gpu_array(obj):
            return _arrive, (to_host(obj),)
        return super().reducer_override(obj)


def _arrive(array: Any) -> Any:
    # Dask would fetch it again for ever if this failed. A task that needs it on the GPU says why.
    if "cupy" in sys.modules and definitions.worker_namespace and visible_gpus():
        with contextlib.suppress(Exception):
            return cupy().asarray(array)
    return array


def _dumps(value: object) -> tuple[dict[str, Any], list[Any]]:
    stream, buffers = io.BytesIO(), list[pickle.PickleBuffer]()
    _Pickler(stream, 5, buffer_callback=buffers.append).dump(value)
    return {"serializer": _FAMILY}, [stream.getvalue(), *(buffer.raw() for buffer in buffers)]


def _loads(_: object, frames: list[Any]) -> Any:
    buffers = [bytearray(frame) if memoryview(frame).readonly else frame for frame in frames[1:]]
    return pickle.loads(frames[0], buffers=buffers)


register_serialization_family(_FAMILY, _dumps, _loads)
