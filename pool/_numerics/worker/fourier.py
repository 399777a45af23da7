"""Fourier transforms of distributed arrays, one axis after another."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy.fft

from pool._arrays.layout import Layout
from pool._arrays.worker import holding
from pool._arrays.worker.recutting import (
    band_width,
    bands,
    module_of,
    recut,
    shape_of,
    slab_width,
    slabs,
    within,
)
from pool._numerics.worker.lines import along_axis
from pool._serialization import definitions


def _one_axis(values: Any, axis: int, *, inverse: bool, norm: str | None) -> Any:
    library = scipy.fft if (xp := module_of(values)) is np else xp.fft
    return (library.ifft if inverse else library.fft)(values, axis=axis, norm=norm)


def transform(a: Layout, result: Layout, axes: list[int], inverse: bool, norm: str | None) -> Any:
    """This worker's piece of the transform of an array with two axes or more."""
    piece = holding.own_piece(a)
    out = module_of(piece).empty(piece.shape, result.dtype)
    # The cut axis comes first, when real values are still half as much to send.
    for axis in sorted(axes, key=lambda axis: axis != a.axis):
        along_axis(partial(_one_axis, inverse=inverse, norm=norm), axis, a, piece, out)
        piece = out
    return out


def transform_vector(a: Layout, result: Layout, rows: int, inverse: bool, norm: str | None) -> Any:
    """This worker's piece of a vector's transform, by the four-step method.

    The vector is laid out as a matrix, column by column. Transforming its rows, turning each value
    by a phase and transforming its columns gives the result, row by row.
    """
    piece, rank, length = holding.own_piece(a), definitions.worker_rank, a.shape[0]
    xp, shape = module_of(piece), (rows, length // rows)
    grid = replace(result, shape=shape, sizes={r: n // shape[1] for r, n in result.sizes.items()})
    own, itemsize = grid.index(rank), result.dtype.itemsize
    out = xp.empty(shape_of(own), result.dtype)
    for band in bands(shape, 1, band_width(shape, 1, itemsize)):
        stretch = recut(piece, a.index(rank), (slice(band[1].start * rows, band[1].stop * rows),))
        recut(stretch.reshape(shape_of(band)[::-1]).T, band, own, out)
    function = partial(_one_axis, inverse=inverse, norm=norm)
    along_axis(function, 1, grid, out, out)
    for slab in slabs(own, 0, slab_width(shape, 0, 16)):
        turns = xp.outer(*(xp.arange(span.start, span.stop) for span in slab)) / length
        out[within(slab, own)] *= xp.exp((2j if inverse else -2j) * np.pi * turns)
    along_axis(function, 0, grid, out, out)
    return out.ravel()
