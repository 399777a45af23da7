"""Lending pieces to blocks, on the workers, and finding out whether they were written to.

A block gets the very memory that Dask holds. Neither NumPy nor CuPy reports a write, and CuPy has
no read-only arrays, so a piece is checksummed when it is lent and after each block.
"""

import functools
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
from pool._gpu.moving import cupy, device_of, is_gpu_array
from pool._serialization import definitions
from pool._worker import gpu as own_gpu

_GPU_THREADS = 2**16
_FREEING_SECONDS = 1


@dataclass
class _Loan:
    checksum: object
    is_out: Callable[[], object]  # whether anything but Dask may still refer to the memory


class _Lease:
    """The base of every view that a block has, so it dies with the last of them."""

    def __init__(self, piece: Any) -> None:
        self.piece, self.__array_interface__ = piece, piece.__array_interface__


class Findings(NamedTuple):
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
        checksum = _loans[key].checksum if key in _loans else _checksum(piece)
        _loans[key] = _Loan(checksum, weakref.ref(lease))
    return np.asarray(lease) if isinstance(lease, _Lease) else piece.view()


def watch(layouts: list[Layout]) -> None:
    """For pieces whose other references cannot be followed, such as a Composite's."""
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
    deadline = time.monotonic() + _FREEING_SECONDS
    while any(key in dask_worker.held() for key in keys) and time.monotonic() < deadline:
        time.sleep(0.002)
    if "cupy" in sys.modules and not own_gpu.check():
        for device in context.active_devices():  # CuPy would keep it from the GPU's other workers
            with cupy().cuda.Device(device):
                cupy().get_default_memory_pool().free_all_blocks()


def fetch(layout: Layout) -> Any:
    return dask_worker.held()[layout.keys[definitions.worker_rank]]


def _own(layouts: list[Layout]) -> list[tuple[PieceKey, Any]]:
    keys = filter(None, (layout.keys.get(definitions.worker_rank) for layout in layouts))
    return [(key, piece) for key in keys if (piece := dask_worker.held().get(key)) is not None]


def _overlap(piece: Any, other: object) -> bool:
    if is_gpu_array(piece):
        return is_gpu_array(other) and bool(cupy().may_share_memory(piece, other))
    return isinstance(other, np.ndarray) and np.may_share_memory(piece, other)


def _checksum(piece: Any) -> object:
    if is_gpu_array(piece):
        with gpu.computing("checking a local part for changes"), device_of(piece):
            return _gpu_checksum(piece)
    data = pickle.dumps(piece) if piece.dtype.hasobject else piece.ravel("K").view(np.uint8)
    return xxhash.xxh3_128_digest(data)


def _gpu_checksum(piece: Any) -> list[int]:
    """It reads the piece where it lies, since there may be no room for a copy."""
    piece = piece.T if piece.flags.f_contiguous else piece
    sums = cupy().empty(min(piece.size, _GPU_THREADS), np.uint64)
    parts = (piece.real, piece.imag) if piece.itemsize > 8 else (piece,)
    return [
        int(_checksum_kernel()(part.view(f"u{part.itemsize}"), part.size, sums).sum())
        for part in parts
    ]


@functools.cache
def _checksum_kernel() -> Any:
    """Each word is mixed with its place (splitmix64), so that swaps and sign changes show."""
    body = """
        total = 0;
        for (long long place = i; place < count; place += _ind.size()) {
            unsigned long long mixed = words[place] + place * 0x9E3779B97F4A7C15ull;
            mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9ull;
            mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EBull;
            total += mixed ^ mixed >> 31;
        }
    """
    return cupy().ElementwiseKernel("raw T words, int64 count", "uint64 total", body, "checksum")
