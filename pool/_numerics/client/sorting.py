"""Sorting a distributed array, and its quantiles."""

from functools import partial
from typing import Any

import numpy as np

from pool._arrays.client.arrays import Arrays
from pool._arrays.layout import Layout, check_axis, split
from pool._common.errors import ConfigError
from pool._numerics.worker import sorting


def _in_pieces(arrays: Arrays, x: Any) -> tuple[Any, Layout]:
    x, layout = arrays.in_pieces(x)
    if x.dtype.kind not in "biufcmMSU":
        raise TypeError(f"Only numbers, times and strings are sorted, not {x.dtype}. Convert them.")
    return x, layout


def sort(arrays: Arrays, x: Any, axis: int | None) -> Any:
    x, layout = _in_pieces(arrays, x)
    axis = None if axis is None else check_axis(axis, x.ndim)
    if axis is not None and x.ndim > 1:
        return arrays.produce(
            layout.renamed(), "sorting", partial(sorting.sort_along, layout, axis)
        )
    size = int(x.size)
    result = Layout((size,), x.dtype, 0, split(size, list(layout.sizes)), layout.on_gpu)
    return arrays.produce(result, "sorting", partial(sorting.sort_flat, layout, result))


def quantile(arrays: Arrays, x: Any, q: Any, axis: int | None) -> Any:
    """Find the two values around each quantile, and leave the rest to NumPy."""
    x, layout = _in_pieces(arrays, x)
    sample = np.quantile(np.zeros(1, x.dtype), q)  # which refuses what NumPy would
    count = x.size if axis is None else x.shape[axis := check_axis(axis, x.ndim)]
    if not x.size:
        raise ConfigError(f"An empty array has no quantiles, and this one is {x.shape}.")
    exact = (count - 1) * np.ravel(q).astype(float)
    below = np.floor(exact).astype(np.int64)
    # NaN sorts last, so the last value tells whether there is any.
    places = np.concatenate([below, np.minimum(below + 1, count - 1), [count - 1]])
    if axis is None or x.ndim == 1:
        values = arrays.ask(partial(sorting.values_at, layout, places), list(layout.sizes))[0]
    else:
        picked = sort(arrays, x, axis)[(*[slice(None)] * axis, places)]
        values = np.moveaxis(arrays.gather(picked), axis, 0)
    values = np.where(values[-1] != values[-1], values[-1], values)
    results = np.empty((len(exact), *values.shape[1:]), sample.dtype)
    for at, fraction in enumerate((exact - below).tolist()):
        pair = values[[at, at + len(exact)]]
        # NumPy chooses the precision by the type of q, and does not interpolate for integers.
        like_q = (
            type(q)(fraction) if type(q) in (int, float) else np.asarray(q).dtype.type(fraction)
        )
        results[at] = np.quantile(pair, like_q, axis=0)
    return results.reshape((*np.shape(q), *values.shape[1:]))[()]
