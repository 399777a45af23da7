"""Seeded arrays, cut in every way: along any axis, on some of the workers, with empty pieces."""

import numpy as np
from hypothesis import strategies as st

from pool import spmd

seeds = st.integers(0, 2**32)


def values(rng, shape, dtype):
    dtype = np.dtype(dtype)
    real, imaginary = rng.normal(size=(2, *shape)) * (1 if dtype.kind in "fc" else 20)
    if dtype.kind in "bu":
        real = np.maximum(real, 0)
    return (real + 1j * imaginary if dtype.kind == "c" else real).astype(dtype)


def scattered(p, rng, array):
    """Distribute an array over a random number of workers, in random sizes."""
    axis, count = int(rng.integers(array.ndim)), int(rng.integers(1, p.size + 1))
    pieces = np.split(array, np.sort(rng.integers(array.shape[axis] + 1, size=count - 1)), axis)
    ranks = sorted(rng.choice(p.size, count, replace=False).tolist())
    return p.spmd(lambda: spmd.xp.asarray(pieces[spmd.rank]), ranks=ranks).to_dask(axis)


def backward_error(a, x, b):
    a, x, b = (np.asarray(array, np.clongdouble) for array in (a, x, b))
    return abs(a @ x - b).max() / (abs(a).sum(axis=1).max() * abs(x).max() + abs(b).max() or 1)
