"""Planning the Fourier transform of a distributed array."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pool._arrays.client.arrays import Arrays
from pool._arrays.layout import check_axis, split
from pool._common.errors import ConfigError
from pool._numerics.worker import fourier


def transform(
    arrays: Arrays, a: Any, axes: Sequence[int] | None, norm: str | None, *, inverse: bool
) -> Any:
    if norm not in (None, "backward", "ortho", "forward"):
        raise ConfigError(f'norm must be "backward", "ortho" or "forward", not {norm!r}.')
    a, layout = arrays.in_pieces(a)
    if a.dtype.kind not in "biufc":
        raise TypeError(f"A Fourier transform needs numbers, not {a.dtype}.")
    listed = range(a.ndim) if axes is None else np.atleast_1d(axes).tolist()
    if len(listed) > a.ndim:
        raise ConfigError(f"An array of shape {a.shape} has too few axes for that. Use fftn.")
    chosen = [check_axis(axis, a.ndim) for axis in listed]
    if not chosen or not all(a.shape[axis] for axis in chosen):
        raise ConfigError(f"There is nothing to transform along axes {chosen} of {a.shape}.")
    dtype = np.result_type(np.complex64, a.dtype if a.dtype.kind in "fc" else float)
    result = replace(layout.renamed(), dtype=dtype)
    if a.ndim > 1:
        call = partial(fourier.transform, layout, result, chosen, inverse, norm)
    else:
        rows = next(n for n in range(math.isqrt(len(a)), 0, -1) if len(a) % n == 0)
        shares = split(rows, list(layout.sizes))
        result = replace(result, sizes={rank: n * len(a) // rows for rank, n in shares.items()})
        call = partial(fourier.transform_vector, layout, result, rows, inverse, norm)
    return arrays.produce(result, "in a Fourier transform", call)
