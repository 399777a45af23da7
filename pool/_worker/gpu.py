"""A worker's own GPU: choosing it, waiting for it, and noticing when it has failed."""

import contextlib
import os
import re
import threading
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from types import ModuleType

from pool._common.errors import PoolError
from pool._common.importing import AfterImport
from pool._gpu import Assignment, context, cupy_internals, moving, remember_visible
from pool._gpu.discovery import own_device, remembered_gpus, visible_gpus
from pool._serialization import pickling
from pool._worker import state

_has_gpus = False
_failure: str | None = None


def prepare(assignment: Assignment, has_cupy: Callable[[], bool]) -> None:
    """Give this process its GPUs. CUDA is not started."""
    global _has_gpus
    os.environ.update(assignment.env)
    remember_visible(assignment.gpus, assignment.own)
    _has_gpus = bool(assignment.gpus)
    if _has_gpus:
        pickling.to_gpu = lambda array: moving.to_device(array) if has_cupy() else array
        cupy_internals.install()
    if assignment.own:  # libraries start on device 0
        for library in ("cupy", "torch"):
            AfterImport(library, _select_for).install()


def _select_for(library: ModuleType) -> None:
    if library.__name__ == "cupy" or library.version.cuda:
        context.select(own_device())


def begin_block() -> None:
    """Select this worker's own device, unless an earlier block has left another current."""
    if _has_gpus and context.current_device() is None and context.active_devices():
        context.select(own_device())  # another thread has started CUDA


@contextlib.contextmanager
def on_own_device() -> Iterator[None]:
    """Run a task on this worker's own device, and leave the thread's device as it was."""
    if not _has_gpus:
        yield
        return
    before, own = context.current_device(), own_device()
    if before != own and context.active_devices():
        context.select(own)
    try:
        yield
    finally:
        if context.current_device() not in (None, home := own if before is None else before):
            context.select(home)


def finish() -> None:
    """Wait for the kernels that were launched. Raises if one of them has just failed."""
    if not _has_gpus or _failure or not context.active_devices():
        return
    # On a thread, so that an interrupt can end the wait for a kernel that never ends.
    ended: SimpleQueue[str | None] = SimpleQueue()
    threading.Thread(target=lambda: ended.put(context.synchronize()), daemon=True).start()
    if failure := ended.get():
        raise PoolError(f"A kernel failed on the GPU, with {failure}.")


def check() -> str:
    """What to tell the user if the GPU has failed for good. The pool is told too."""
    global _failure
    if _has_gpus and not _failure and (failure := context.failure()):
        _failure = failure
        state.worker.output.announce("gpu-failed", failure)
    if not _failure:
        return ""
    verb = "repair" if state.worker.settings.mpi is None else "restart"
    return (
        f"After {_failure}, this worker cannot use a GPU again. Save what you need of its other "
        f"variables, then run %pool {verb}."
    )


def in_use() -> str | None:
    """The UUID of the GPU that this worker computes on, if it has started CUDA."""
    if not _has_gpus:
        return None
    gpus, active = remembered_gpus() or (), context.active_devices()
    # With one context, code that names a device in each call has used no other.
    device = active[0] if len(active) == 1 else context.current_device() if active else None
    return gpus[device].uuid if device is not None and device < len(gpus) else None


def describe_full_device(error: BaseException) -> str:
    """The name, address and size of the GPU on which CuPy or PyTorch has run out of memory."""
    named = re.search(r"\bGPU (\d+)\b", str(error))  # by PyTorch
    device = int(named[1]) if named else getattr(error, "pool_device", context.current_device())
    gpus = visible_gpus()
    if (device := device or 0) >= len(gpus):
        return "unknown"
    return f"{gpus[device].name}, {gpus[device].pci}, {gpus[device].memory / 2**30:.3g} GiB"
