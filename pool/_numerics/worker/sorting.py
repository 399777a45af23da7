"""Sorting across the ranks of a block, and finding the values at given places in the order."""

from itertools import pairwise
from typing import Any

import numpy as np

from pool._arrays.layout import Layout
from pool._arrays.worker import gpu, holding
from pool._arrays.worker.recutting import SLAB_BYTES, beside, module_of
from pool._common.errors import PoolError
from pool._gpu.moving import to_host
from pool._numerics.worker.lines import along_axis
from pool._serialization import definitions
from pool._spmd.api import spmd

# Each round rules out a quarter of the candidates or more, and there are at most 2**63.
_MOST_ROUNDS = 160


def _sorted_piece(layout: Layout) -> Any:
    ordered = holding.own_piece(layout).flatten()
    ordered.sort()
    return ordered


def _select(ordered: Any, places: Any) -> tuple[Any, Any, Any]:
    """The values at `places` in the order of all ranks' values, and where each is tied here.

    It is a bisection. Each round tries the median of the ranks' medians, weighted by how many
    candidates each has left.
    """
    xp, each = module_of(ordered), np.arange(len(places))
    low, high = np.zeros_like(places), np.full_like(places, len(ordered))
    for _ in range(_MOST_ROUNDS):
        medians = np.zeros(len(places), ordered.dtype)
        if len(ordered):
            middle = np.minimum((low + high) // 2, len(ordered) - 1)
            medians = to_host(ordered[beside(ordered, middle)])
        values, weights = map(np.stack, zip(*spmd.gather((medians, high - low)), strict=True))
        order = np.argsort(values, axis=0)
        running = weights[order, each].cumsum(axis=0)
        trials = values[order[(2 * running >= running[-1]).argmax(axis=0), each], each]
        left, right = (
            to_host(xp.searchsorted(ordered, beside(ordered, trials), side))
            for side in ("left", "right")
        )
        below, through = spmd.plus(np.stack([left, right]))
        if ((below <= places) & (places < through)).all():
            return trials, left, right
        high = np.where(places < below, left, high)
        low = np.where(places >= through, right, low)
    raise PoolError(f"These {ordered.dtype} values have no consistent order. Sort their parts.")


def values_at(layout: Layout, places: Any) -> Any:
    """What the sorted and flattened array would have at `places`."""
    with gpu.computing("finding quantiles"):
        return _select(_sorted_piece(layout), places)[0]


def sort_flat(a: Layout, result: Layout) -> Any:
    """This worker's piece of all the values in order. Ties are split, to keep pieces even."""
    ordered = _sorted_piece(a)
    out = module_of(ordered).empty(result.sizes[definitions.worker_rank], ordered.dtype)
    if not result.shape[0]:
        return out
    ends = np.cumsum(list(result.sizes.values()))
    _, left, right = _select(ordered, np.minimum(ends, result.shape[0] - 1))
    lefts, ties = map(np.stack, zip(*spmd.gather((left, right - left)), strict=True))
    still_wanted = ends - lefts.sum(axis=0) - ties[: spmd.rank].sum(axis=0)
    cuts = left + np.clip(still_wanted, 0, right - left)
    outgoing = [ordered[start:stop] for start, stop in pairwise([0, *cuts.tolist()])]
    turns, filled = -(-max(result.sizes.values()) * out.dtype.itemsize // SLAB_BYTES), 0
    for turn in range(turns):
        parts = [own[len(own) * turn // turns : len(own) * (turn + 1) // turns] for own in outgoing]
        for part in spmd.all_to_all(parts):
            out[filled : filled + len(part)] = beside(out, part)
            filled += len(part)
    out.sort()
    return out


def sort_along(a: Layout, axis: int) -> Any:
    """This worker's piece of an array with two axes or more, sorted along one."""
    piece = holding.own_piece(a)
    xp = module_of(piece)
    out = xp.empty(piece.shape, piece.dtype)
    along_axis(xp.sort, axis, a, piece, out)
    return out
