"""Writing an array in C order to a stretch of a file, from all the workers at once."""

import ctypes
import math
import sys
from pathlib import Path
from typing import Any

import numpy as np

from pool._arrays.layout import Layout
from pool._arrays.worker.recutting import (
    Region,
    band_width,
    bands,
    recut,
    slab_width,
    slabs,
    within,
)
from pool._gpu.moving import to_host

_SHORTEST_RUN_BYTES = 64 * 1024


def reserve(path: Path) -> None:
    """Ask for all of a file's disk space at once, which makes writing quicker. It may not work."""
    # Not os.posix_fallocate, which falls back on writing to every block.
    if sys.platform == "linux" and (call := getattr(ctypes.CDLL(None), "fallocate64", None)):
        with open(path, "r+b") as file:
            call(file.fileno(), 0, ctypes.c_int64(0), ctypes.c_int64(path.stat().st_size))


def write(path: Path, offset: int, layout: Layout, piece: Any, region: Region) -> None:
    """Collective. The array begins at `offset`, and the file has its full length already."""
    shape, axis, itemsize = layout.shape, layout.axis, layout.dtype.itemsize
    if not math.prod(shape):
        return
    run = max(layout.sizes.values()) * math.prod(shape[axis + 1 :]) * itemsize
    with open(path, "r+b") as file:

        def write_runs(values: Any, have: Region, cut: int) -> None:
            for outer in np.ndindex(shape[:cut]):
                for slab in slabs(have, cut, slab_width(shape[cut:], 0, itemsize)):
                    first = (*outer, *(span.start for span in slab[cut:]))
                    file.seek(offset + int(np.ravel_multi_index(first, shape)) * itemsize)
                    part = to_host(values[(*outer, within(slab, have)[cut])])
                    file.write(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)

        if axis == 0 or run >= _SHORTEST_RUN_BYTES:
            write_runs(piece, region, axis)
        else:
            for band in bands(shape, 0, band_width(shape, 0, itemsize)):
                write_runs(recut(piece, region, band), band, 0)
