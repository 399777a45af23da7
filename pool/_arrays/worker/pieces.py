"""Distributed arrays, sparse matrices and frames, as a block sees them."""

import math
import sys
from typing import Any, NoReturn

import numpy as np

from pool._arrays.layout import Layout, check_axis, check_shape, split
from pool._arrays.worker.recutting import recut, whole
from pool._common.ranks import name_ranks
from pool._gpu.moving import is_gpu_array
from pool._serialization import definitions
from pool._spmd.current import current_communicator
from pool._worker import state

_ADVICE = (
    "In a block, a distributed array is only a handle. Work on spmd.local_part(x), and combine "
    "the results with spmd.plus or spmd.cat; or use the whole array in an ordinary cell."
)
_FRAME = (
    "In a block, a Dask DataFrame is only a handle. Work on spmd.local_part(frame), or use the "
    "whole frame in an ordinary cell."
)
_UNNAMED = "<values>"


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
    __array_namespace__ = _refuse  # by which xarray knows an array that it need not convert
    __hash__ = object.__hash__


class DistributedRows(DistributedArray):
    """What a distributed sparse matrix becomes on a worker."""

    def __init__(self, layout: Layout, rows: Any) -> None:
        super().__init__(layout)
        self._rows = rows

    def _own_rows(self) -> Any:
        peers, present = state.worker.notebook.context.peers, current_communicator().peers
        if any(peers.get(rank) not in present for rank in self._layout.keys):
            raise TypeError(
                f"This sparse matrix has rows on {name_ranks(list(self._layout.keys))}, so only a "
                "block on all of those can share it out. Run one, or fetch it with p.gather."
            )
        return self._rows


class DistributedFrame:
    """What a Dask DataFrame becomes on a worker, if its data is in the pool."""

    def __init__(self, keys: dict[int, Any]) -> None:
        self._keys = keys

    def __repr__(self) -> str:
        return "<distributed frame>"

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name if name.startswith("_") else f"There is no .{name}. {_FRAME}")

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError(_FRAME)

    __getitem__ = __setitem__ = __len__ = __iter__ = __eq__ = __ne__ = _refuse
    __hash__ = object.__hash__


def local_part(array: Any) -> Any:
    if isinstance(array, DistributedRows):
        return array._own_rows()
    if hasattr(type(array), "_gather_rows"):  # the notebook's own, outside a block
        return array._gather_rows()
    if isinstance(array, DistributedFrame) or is_dask_frame(array):
        from pool._arrays.worker import frames

        is_held = isinstance(array, DistributedFrame)
        return frames.held_part(array._keys) if is_held else frames.computed_part(array)
    if _is_of(array, "xarray", "DataArray", "Dataset"):
        return _labelled_part(array)
    if isinstance(array, DistributedArray):
        from pool._arrays.worker.holding import lend

        return lend(array._layout)
    if not is_dask_array(_whole(array, "local_part")):
        return array
    values = np.asarray(array)
    values.flags.writeable = False  # it is a copy, so a write would be lost
    return values


def _labelled_part(labelled: Any) -> Any:
    """Cut an xarray object, with its labels, as its largest distributed variable is cut."""
    is_single = _is_of(labelled, "xarray", "DataArray")
    dataset = labelled.to_dataset(name=_UNNAMED) if is_single else labelled
    handles = {
        name: variable
        for name, variable in dataset.variables.items()
        if name not in dataset.xindexes and isinstance(variable.data, DistributedArray)
    }
    if not handles:
        if current_communicator().size > 1:
            raise TypeError(
                f"spmd.local_part needs a {type(labelled).__name__} that Dask holds, and this one "
                "is in memory. Call its chunk() in an ordinary cell."
            )
        return labelled.compute()
    largest = max(handles.values(), key=lambda variable: variable.size)
    layout = largest.data._layout
    dim, span = largest.dims[layout.axis], layout.index(definitions.worker_rank)[layout.axis]
    part = dataset.drop_vars(handles).isel({dim: span}, missing_dims="ignore")
    for name, variable in handles.items():
        own, values = variable.data._layout, local_part(variable.data)
        if variable.dims[own.axis] != dim or own.sizes != layout.sizes:
            spans = zip(variable.dims, whole(own.shape), strict=True)
            want = tuple(span if other == dim else full for other, full in spans)
            values = recut(values, own.index(definitions.worker_rank), want)
        part[name] = variable.dims, values, variable.attrs, variable.encoding
    part = part.set_coords([name for name in handles if name in dataset.coords])
    return part[_UNNAMED].rename(labelled.name) if is_single else part[list(dataset.variables)]


def global_indices(array: Any, axis: int | None) -> Any:
    if isinstance(array, DistributedArray):
        index = array._layout.index(definitions.worker_rank)
    elif hasattr(type(array), "_gather_rows"):
        index = whole(array.shape)
    elif isinstance(array, tuple | int | np.integer):
        comm, shape = current_communicator(), check_shape(array)
        sizes = split(shape[check_axis(0, len(shape))], list(range(comm.size)))
        index = Layout(shape, np.dtype(float), 0, sizes, False).index(comm.rank)
    else:
        if any(map(math.isnan, _whole(array, "global_indices").shape)):
            array = array.copy().compute_chunk_sizes()
        index = whole(array.shape)
    if axis is None:
        return index
    span = index[check_axis(axis, len(index))]
    return range(span.start, span.stop)


def is_dask_array(value: object) -> bool:
    return type(value) is getattr(sys.modules.get("dask.array"), "Array", None)


def is_dask_frame(value: object) -> bool:
    return _is_of(value, "dask.dataframe", "DataFrame", "Series")


def _is_of(value: object, library: str, *kinds: str) -> bool:
    return any(isinstance(value, getattr(sys.modules.get(library), kind, ())) for kind in kinds)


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
