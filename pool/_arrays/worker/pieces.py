"""A distributed array as a block sees it."""

import math
import sys
from typing import Any, NoReturn

import numpy as np

from pool._arrays.layout import Layout, check_axis
from pool._gpu.moving import is_gpu_array
from pool._serialization import definitions
from pool._spmd.current import current_communicator

_ADVICE = (
    "In a block, a distributed array is only a handle. Work on spmd.local_part(x), and combine "
    "the results with spmd.plus or spmd.cat; or use the whole array in an ordinary cell."
)


class DistributedArray:
    """What a Dask array becomes on a worker."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.shape, self.dtype = layout.shape, layout.dtype
        self.ndim, self.size = len(layout.shape), math.prod(layout.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<distributed array {self.shape} {self.dtype}, split on axis {self._layout.axis}>"

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name if name.startswith("_") else f"There is no .{name}. {_ADVICE}")

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise TypeError(_ADVICE)

    __array__ = __getitem__ = __setitem__ = __iter__ = __bool__ = __neg__ = __abs__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __pow__ = __mod__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __floordiv__ = _refuse
    __truediv__ = __rtruediv__ = __matmul__ = __rmatmul__ = _refuse
    __hash__ = object.__hash__


def local_part(array: Any) -> Any:
    if isinstance(array, DistributedArray):
        from pool._arrays.worker.holding import lend

        return lend(array._layout)
    if not is_dask_array(_whole(array, "local_part")):
        return array
    whole = np.asarray(array)
    whole.flags.writeable = False  # it is a copy, so a write would be lost
    return whole


def global_indices(array: Any, axis: int | None) -> Any:
    if isinstance(array, DistributedArray):
        index = array._layout.index(definitions.worker_rank)
    else:
        if any(map(math.isnan, _whole(array, "global_indices").shape)):
            array = array.copy().compute_chunk_sizes()
        index = tuple(slice(0, length) for length in array.shape)
    if axis is None:
        return index
    span = index[check_axis(axis, len(index))]
    return range(span.start, span.stop)


def is_dask_array(value: object) -> bool:
    return type(value) is getattr(sys.modules.get("dask.array"), "Array", None)


def _whole(array: Any, call: str) -> Any:
    """Accept a plain array in a block of one worker. Several would each count all of it."""
    is_array = isinstance(array, np.ndarray) or is_gpu_array(array) or is_dask_array(array)
    if current_communicator().size > 1 or not is_array:
        raise TypeError(
            f"spmd.{call} needs a distributed array, not this {type(array).__name__}. Make one "
            "in an ordinary cell, with x = pool.current().distribute(array). A Composite needs "
            "no such call: in a block it is this worker's entry already."
        )
    return array
