"""Applying a function to each line of a distributed array, along any axis."""

from collections.abc import Callable
from typing import Any

from pool._arrays.layout import Layout
from pool._arrays.worker.recutting import band_width, bands, recut, slab_width, slabs, whole
from pool._serialization import definitions


def along_axis(
    function: Callable[..., Any], axis: int, layout: Layout, piece: Any, out: Any
) -> None:
    """Fill `out`, which may be `piece`, with `function(values, axis=axis)`.

    The array needs two axes or more. Lines that cross workers are joined a band at a time.
    """
    itemsize, have = out.dtype.itemsize, layout.index(definitions.worker_rank)
    shape = layout.shape if axis == layout.axis else piece.shape
    across = max((a for a in range(len(shape)) if a != axis), key=shape.__getitem__)
    if axis != layout.axis:
        for slab in slabs(whole(shape), across, slab_width(shape, across, itemsize)):
            if piece.size:
                out[slab] = function(piece[slab], axis=axis)
        return
    for band in bands(shape, across, band_width(shape, across, itemsize)):
        values = recut(piece, have, band)
        values = function(values, axis=axis) if values.size else values
        recut(values.astype(out.dtype, copy=False), band, have, out)
