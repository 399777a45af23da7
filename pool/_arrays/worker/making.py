"""Making pieces, on the workers."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from dask.utils import format_bytes

from pool._arrays.entries import describe
from pool._arrays.layout import Layout, PieceKey
from pool._arrays.worker import dask_worker, gpu
from pool._gpu.moving import cupy, fits, is_gpu_array, to_device, to_host
from pool._serialization import definitions
from pool._spmd.api import spmd

# Given the array module, the shape and the dtype.
Maker = Callable[[Any, tuple[int, ...], Any], Any]


def make(layout: Layout, maker: Maker) -> None:
    rank = definitions.worker_rank
    shape = layout.piece_shape(rank)
    size = format_bytes(int(np.prod(shape, dtype=float)) * layout.dtype.itemsize)
    with gpu.computing(f"making its {size} piece of a {layout.shape} {layout.dtype} array"):
        piece = maker(cupy() if layout.on_gpu else np, shape, layout.dtype)
    dask_worker.hold(layout.keys[rank], piece)


class Doubted(NamedTuple):
    """A piece, with a warning for the notebook to give."""

    piece: Any
    warning: str


def make_together(layout: Layout, doing: str, function: Callable[[], Any]) -> str:
    """Keep what `function` returns as this worker's piece, and return any warning.

    Workers that get no piece call it too.
    """
    with gpu.computing(doing):
        made = function()
    piece, warning = made if isinstance(made, Doubted) else (made, "")
    if key := layout.keys.get(definitions.worker_rank):
        dask_worker.hold(key, piece)
    return warning


def zeros(xp: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    return xp.zeros(shape, dtype)


def ones(xp: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    return xp.ones(shape, dtype)


def random(seed: Any, xp: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    own = np.random.SeedSequence(seed, spawn_key=(definitions.worker_rank,))
    source = spmd.rng if seed is None else np.random.default_rng(own)
    return xp.random.default_rng(int(source.integers(2**63))).random(shape, dtype=dtype)


def given(values: Any, xp: Any, *_: object) -> Any:
    return np.asarray(values) if xp is np else to_device(values)


def joined(places: list[tuple[slice, ...]], blocks: Any, xp: Any, shape: Any, dtype: Any) -> Any:
    """Join the parts along an axis. Always a copy, so that writing to it changes no other array."""
    whole = xp.empty(shape, dtype)
    for place, block in zip(places, blocks, strict=True):
        check_block(block, whole[place].shape, dtype)
        whole[place] = to_host(block) if xp is np else to_device(block)
    return whole


def _with_own_objects(piece: Any) -> Any:
    """Copy an array's objects too. NumPy's copy of an array of lists shares the lists."""
    return copy.deepcopy(piece) if piece.dtype.hasobject else piece


class UnfitChunk(TypeError, ValueError):
    """Raised for a Dask array that computes, but cannot be cut into pieces."""


def has_units(value: Any) -> bool:
    """Whether it is a quantity of astropy, pint, unyt or the like."""
    names = {*dir(type(value)), *getattr(value, "__dict__", ())}
    kind = getattr(getattr(value, "dtype", None), "kind", "")
    return kind in ("f", "c", "i", "u") and not names.isdisjoint({"unit", "units"})


def check_block(block: Any, shape: tuple[int, ...], dtype: Any) -> None:
    if type(block) is not np.ndarray and has_units(block):
        raise UnfitChunk("Pieces are plain arrays, and would lose the units. Use its compute().")
    if np.ma.isMaskedArray(block) or not hasattr(block, "dtype"):
        way = "da.ma.filled(array, np.nan)" if np.ma.isMA(block) else "map_blocks(np.asarray)"
        raise UnfitChunk(
            f"Pieces are plain NumPy or CuPy arrays, not {type(block).__name__}. Convert the "
            f"array with {way}, or fetch it with its compute()."
        )
    if block.shape != shape or not np.can_cast(block.dtype, dtype):
        advice = "Give map_blocks the right chunks= and dtype="
        if block.shape == shape:
            advice += f", or convert the array with astype('{block.dtype}')"
        raise UnfitChunk(
            f"A chunk of this Dask array is {block.shape} {block.dtype}, where the array declares "
            f"{shape} {dtype}. {advice}."
        )


def assemble(layout: Layout, places: list[tuple[slice, ...]], *blocks: Any) -> None:
    """A Dask task: make this worker's piece out of chunks."""
    make(layout, lambda *form: _with_own_objects(joined(places, blocks, *form)))


def from_rank(function: Callable[[int], Any], on_gpu: bool | None) -> Any:
    """A piece made by the user's function.

    With None, on the GPU if its type allows. A copy, since it may be part of a variable.
    """
    with gpu.computing("building its piece"):
        piece = function(spmd.rank)
        piece = np.asarray(piece) if isinstance(piece, list | tuple | range) else piece
        if describe(piece).shape is None:
            return piece
        if on_gpu or (on_gpu is None and fits(piece.dtype)):
            moved = to_device(piece)
            return moved.copy("K") if moved is piece else moved
        return to_host(piece) if is_gpu_array(piece) else _with_own_objects(np.array(piece))


def share(keys: dict[int, PieceKey], entry: Any) -> None:
    dask_worker.hold(
        keys[definitions.worker_rank], entry if is_gpu_array(entry) else np.asarray(entry)
    )
