"""CuPy chunks on a worker.

The notebook may have no CuPy, so to it every array is NumPy's: results, types and errors are
translated on their way out.
"""

import contextlib
import io
import pickle
import sys
import traceback
from collections.abc import Iterator
from typing import Any

import cloudpickle
from distributed.protocol.serialize import register_serialization_family

from pool._arrays import dask_internals
from pool._arrays.worker import fallback
from pool._gpu import visible_gpus
from pool._gpu.moving import cupy, is_gpu_array, to_host
from pool._serialization import definitions, pickling
from pool._spmd.current import process
from pool._worker import gpu as own_gpu

_FAMILY = "pool-gpu"


def obstacle() -> str:
    """What this worker has in place of a GPU that computes. Empty if it has one."""
    if not visible_gpus():
        return "no GPU"
    try:
        with own_gpu.on_own_device():
            float((cupy().ones(1) + 1).sum())
    except MemoryError:
        pass  # it works, and running out has an error of its own
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            return "a GPU but no CuPy (%pool doctor says how to install the one that fits)"
        if own_gpu.check():
            return "a GPU that has failed (%pool repair replaces the worker)"
        detail = " ".join(str(error).split())[:300]
        return f"a GPU on which CuPy fails ({type(error).__name__}: {detail})"
    return ""


def is_cupys(kind: object) -> bool:
    return str(getattr(kind, "__module__", "")).startswith("cupy")


@contextlib.contextmanager
def computing(doing: str) -> Iterator[None]:
    """Work that starts on the worker's own device, and has ended on the GPU when this ends.

    CuPy's errors become plain ones, since the notebook could not load them.
    """
    with own_gpu.on_own_device():
        try:
            yield
            own_gpu.finish()
        except Exception as error:
            advice = own_gpu.check()
            if not is_cupys(type(error)):
                if advice:
                    error.add_note(advice)
                raise
            plain = _translate(error, doing, advice)
            try:
                raise plain.with_traceback(error.__traceback__) from None
            finally:
                plain.__context__ = None  # Dask would send it along


def _translate(error: Exception, doing: str, advice: str) -> Exception:
    where = f"Worker {definitions.worker_rank} on {process.host}"
    if not isinstance(error, MemoryError):
        text = f"{where} raised {type(error).__name__} {doing}: {error}\n{advice}"
        return RuntimeError(text.rstrip())
    return MemoryError(
        f"{where} ran out of memory on its GPU ({own_gpu.describe_full_device(error)}) {doing}. "
        f"CuPy says: {error}\n"
        "Delete arrays that you no longer need, use a smaller dtype, more GPUs or fewer "
        'workers on each, or pass device="cpu".'
    )


def _linalg_errors() -> Any:
    """Have CuPy raise LinAlgError where NumPy does. It would go on with nonsense."""
    cupyx: Any = sys.modules.get("cupyx")
    return (
        cupyx.errstate(linalg="raise") if hasattr(cupyx, "errstate") else contextlib.nullcontext()
    )


def run_task(task: Any, inputs: Any) -> Any:
    try:
        with computing(f"in the task {task.key!r}"), _linalg_errors():
            adapted = (
                dask_internals.wrap_calls(task, fallback.adapt) if "cupy" in sys.modules else task
            )
            return adapted(inputs)
    except Exception as error:
        traceback.clear_frames(error.__traceback__)  # Dask keeps the error, and so its chunks
        raise


def serializers() -> list[str] | None:
    """How this worker's data must be packed, if not in Dask's own way."""
    return [_FAMILY, "error"] if "cupy" in sys.modules else None


class Portable:
    """Is unpickled as `value`, also by a process that has no CuPy."""

    def __init__(self, value: object) -> None:
        self._frames = list(map(bytes, _dumps(value)[1]))

    def __sizeof__(self) -> int:
        return sum(map(len, self._frames))

    def __reduce__(self) -> tuple[Any, ...]:
        return _loads, (None, self._frames)


class _Pickler(cloudpickle.Pickler):
    """Pickles CuPy arrays by way of the host."""

    def reducer_override(self, obj: Any) -> Any:
        if is_gpu_array(obj):
            return _arrive, (to_host(obj),)
        return super().reducer_override(obj)


def _arrive(array: Any) -> Any:
    # Dask would fetch it again for ever if this failed. A task that needs it on the GPU says why.
    if pickling.to_gpu is not None:
        with contextlib.suppress(Exception), own_gpu.on_own_device():
            return pickling.to_gpu(array)
    return array


def _dumps(value: object) -> tuple[dict[str, Any], list[Any]]:
    stream, buffers = io.BytesIO(), list[pickle.PickleBuffer]()
    try:
        with own_gpu.on_own_device():  # or a new thread would make a context on device 0
            _Pickler(stream, 5, buffer_callback=buffers.append).dump(value)
    except Exception:
        own_gpu.check()  # Dask asks again for ever, unless the pool hears that the GPU has failed
        raise
    return {"serializer": _FAMILY}, [stream.getvalue(), *(buffer.raw() for buffer in buffers)]


def _loads(_: object, frames: list[Any]) -> Any:
    buffers = [bytearray(frame) if memoryview(frame).readonly else frame for frame in frames[1:]]
    return pickle.loads(frames[0], buffers=buffers)


register_serialization_family(_FAMILY, _dumps, _loads)
