"""Lending pieces to blocks, on the workers, and finding out whether they were written to.

A block gets the very memory that Dask holds. Neither NumPy nor CuPy reports a write, and CuPy has
no read-only arrays, so a piece is checksummed when it is lent and after each block.
"""

import pickle
import sys
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import xxhash
from dask.typing import Key

from pool._arrays.layout import Layout, PieceKey
from pool._arrays.worker import dask_worker, gpu
from pool._common.errors import PoolError
from pool._gpu import context
from pool._gpu.checksum import checksum
from pool._gpu.moving import cupy, is_gpu_array, to_device
from pool._serialization import definitions
from pool._worker import gpu as own_gpu
from pool._worker import state

_FREEING_SECONDS = 1


@dataclass
class _Loan:
    """One piece that a block has been lent."""

    checksum: object
    is_out: Callable[[], object]  # whether anything but Dask may still refer to the memory


class _Lease:
    """The base of every view that a block has, so it dies with the last of them."""

    def __init__(self, piece: Any) -> None:
        self.piece, self.__array_interface__ = piece, piece.__array_interface__


class Findings(NamedTuple):
    """What a worker has learnt of its loans."""

    changed: list[Key]  # with all else that Dask holds in the same memory
    still_out: list[str]


_loans: dict[PieceKey, _Loan] = {}


def lend(layout: Layout) -> Any:
    rank = definitions.worker_rank
    if (key := layout.keys.get(rank)) is None:
        xp = cupy() if layout.on_gpu and not gpu.obstacle() else np
        return xp.empty(layout.piece_shape(rank), layout.dtype)
    if (piece := dask_worker.held().get(key)) is None:
        raise PoolError(
            "This handle is left from an earlier block, and its array has been changed or deleted "
            "since. Use the array by the name that it has in the notebook."
        )
    if is_gpu_array(piece) or piece.dtype.kind not in "biufc":
        watch([layout])
        return piece.view()
    lease = _loans[key].is_out() if key in _loans else None
    if lease is None:
        lease = _Lease(piece)
        digest = _loans[key].checksum if key in _loans else _checksum(piece)
        _loans[key] = _Loan(digest, weakref.ref(lease))
    return np.asarray(lease) if isinstance(lease, _Lease) else piece.view()


def watch(layouts: list[Layout]) -> None:
    """Watch an array for writes.

    For pieces whose other references cannot be followed, such as a Composite's.
    """
    for key, piece in _own(layouts):
        if key not in _loans:
            _loans[key] = _Loan(_checksum(piece), lambda: True)


def inspect(layouts: list[Layout]) -> Findings:
    held = dict(dask_worker.held())
    for key in _loans.keys() - held.keys():
        del _loans[key]
    findings = Findings([], [])
    for key, piece in _own(layouts):
        if loan := _loans.get(key):
            is_out = loan.is_out()
            if _checksum(piece) != loan.checksum:
                findings.changed.append(key)
                findings.changed.extend(k for k, value in held.items() if _overlap(piece, value))
            elif is_out:
                findings.still_out.append(key[0])
            else:
                del _loans[key]
    return findings


def rename(old: Layout, new: Layout) -> None:
    for key, piece in _own([old]):
        new_key = new.keys[definitions.worker_rank]
        dask_worker.hold(new_key, piece)
        if key in _loans and _loans[key].is_out():
            _loans[new_key] = _Loan(_checksum(piece), _loans[key].is_out)


def await_freeing(keys: list[PieceKey]) -> None:
    """Wait until Dask has dropped these pieces, and give their memory back to the GPU."""
    state.worker.kept.free_memory()  # the frames of an error may hold a local part
    deadline = time.monotonic() + _FREEING_SECONDS
    while any(key in dask_worker.held() for key in keys) and time.monotonic() < deadline:
        time.sleep(0.002)
    if "cupy" in sys.modules and not own_gpu.check():
        for device in context.active_devices():  # CuPy would keep it from the GPU's other workers
            with cupy().cuda.Device(device):
                cupy().get_default_memory_pool().free_all_blocks()


def fetch(layout: Layout) -> Any:
    return dask_worker.held()[layout.keys[definitions.worker_rank]]


def own_piece(layout: Layout) -> Any:
    """This worker's piece, on the layout's device, for the pool's own code to read."""
    rank = definitions.worker_rank
    piece = (
        fetch(layout) if rank in layout.keys else np.empty(layout.piece_shape(rank), layout.dtype)
    )
    return to_device(piece) if layout.on_gpu else piece


def _own(layouts: list[Layout]) -> list[tuple[PieceKey, Any]]:
    keys = filter(None, (layout.keys.get(definitions.worker_rank) for layout in layouts))
    own = [(key, piece) for key in keys if (piece := dask_worker.held().get(key)) is not None]
    # What was on a GPU that has failed is lost, and must not stop the checks of the rest.
    return [(key, piece) for key, piece in own if not (is_gpu_array(piece) and own_gpu.check())]


def _overlap(piece: Any, other: object) -> bool:
    if is_gpu_array(piece):
        return is_gpu_array(other) and bool(cupy().may_share_memory(piece, other))
    return isinstance(other, np.ndarray) and np.may_share_memory(piece, other)


def _checksum(piece: Any) -> object:
    if is_gpu_array(piece):
        with gpu.computing("checking a local part for changes"):
            return checksum(piece)
    data = pickle.dumps(piece) if piece.dtype.hasobject else piece.ravel("K").view(np.uint8)
    return xxhash.xxh3_128_digest(data)
