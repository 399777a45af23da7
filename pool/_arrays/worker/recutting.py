"""Moving parts of an array between the ranks of a block, a few megabytes at a time."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pool._gpu.moving import cupy, is_gpu_array, to_device, to_host
from pool._spmd import collectives
from pool._spmd.current import current_communicator

# A part of an array: a slice with a start and a stop for each axis.
Region = tuple[slice, ...]

# What is in flight exists three times: packed, in the mailbox, and at its destination.
SLAB_BYTES = 8 * 2**20


def module_of(array: Any) -> Any:
    """NumPy or CuPy, whichever the array belongs to."""
    return cupy() if is_gpu_array(array) else np


def beside(other: Any, array: Any) -> Any:
    """`array`, on the device where `other` is."""
    return to_device(array) if is_gpu_array(other) else to_host(array)


def whole(shape: Sequence[int]) -> Region:
    return tuple(slice(0, length) for length in shape)


def shape_of(region: Region) -> tuple[int, ...]:
    return tuple(span.stop - span.start for span in region)


def narrowed(region: Region, axis: int, start: int, stop: int) -> Region:
    """The part of a region that lies between `start` and `stop` along an axis."""
    return (*region[:axis], _common(region[axis], slice(start, stop)), *region[axis + 1 :])


def within(region: Region, outer: Region) -> Region:
    """The index of `region` in an array that holds `outer`."""
    pairs = zip(region, outer, strict=True)
    return tuple(slice(span.start - base.start, span.stop - base.start) for span, base in pairs)


def slab_width(shape: Sequence[int], axis: int, itemsize: int) -> int:
    """How many steps along an axis make one slab."""
    step = math.prod(shape[:axis]) * math.prod(shape[axis + 1 :]) * itemsize
    return max(1, SLAB_BYTES // max(1, step))


def slabs(region: Region, axis: int, width: int) -> Iterator[Region]:
    """Cut a region wherever the index along an axis is a multiple of `width`."""
    span = region[axis]
    if span.stop > span.start:
        for start in range(span.start - span.start % width, span.stop, width):
            yield narrowed(region, axis, start, start + width)


def band_width(shape: Sequence[int], axis: int, itemsize: int) -> int:
    """The width of a slab, or less if some ranks would get none."""
    each = -(-shape[axis] // current_communicator().size)
    return max(1, min(each, slab_width(shape, axis, itemsize)))


def bands(shape: Sequence[int], axis: int, width: int) -> Iterator[Region]:
    """Deal out an array in turns, and give this rank's band of each turn. The last may be empty."""
    comm = current_communicator()
    for first in range(0, shape[axis], width * comm.size):
        start = first + comm.rank * width
        yield narrowed(whole(shape), axis, start, start + width)


def recut(values: Any, have: Region, want: Region, out: Any = None) -> Any:
    """Give each rank the region that it wants, from the ranks that have it. Collective.

    `values` are those of `have`. What no rank has is left as it is in `out`.
    """
    comm, xp = current_communicator(), module_of(values)
    if out is None:
        out = xp.empty(shape_of(want), values.dtype)
    haves, wants = zip(*collectives.gather(comm, (have, want), None), strict=True)
    most = min(max(math.prod(shape_of(region)) for region in side) for side in (haves, wants))
    turns = -(-most * values.dtype.itemsize // SLAB_BYTES)
    for turn in range(turns):
        parts = [values[within(_share(have, other, turn, turns), have)] for other in wants]
        own, parts[comm.rank] = parts[comm.rank], xp.empty(0, values.dtype)
        parts = collectives.all_to_all(comm, parts)
        parts[comm.rank] = own
        for other, part in zip(haves, parts, strict=True):
            if part.size:
                out[within(_share(other, want, turn, turns), want)] = beside(out, part)
    return out


def _common(one: slice, other: slice) -> slice:
    start = min(max(one.start, other.start), one.stop)
    return slice(start, max(start, min(one.stop, other.stop)))


def _share(have: Region, want: Region, turn: int, turns: int) -> Region:
    """What travels in one turn, of all that two regions have in common."""
    common = tuple(map(_common, have, want))
    shape = shape_of(common)
    axis = next((a for a, n in enumerate(shape) if n >= turns), shape.index(max(shape)))
    start, stop = (common[axis].start + shape[axis] * t // turns for t in (turn, turn + 1))
    return narrowed(common, axis, start, stop)
