"""`pool.fft` beside NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal

import pool
from tests.numerics.arrays import scattered, seeds, values

SHAPES = [(1,), (13,), (36,), (210,), (1, 9), (7, 1), (6, 11), (16, 5), (3, 4, 5)]


@settings(max_examples=25)
@given(seeds)
def test_transforms(p, seed):
    rng = np.random.default_rng(seed)
    shape, dtype = (
        SHAPES[rng.integers(len(SHAPES))],
        rng.choice(["f8", "f4", "c16", "c8", "i2", "?"]),
    )
    name = rng.choice(["fftn", "ifftn", *["fft2", "ifft2"] * (len(shape) > 1)])
    options = {"norm": [None, "ortho", "forward"][rng.integers(3)]}
    if rng.integers(2):
        options["axes"] = (rng.permutation(len(shape)) - len(shape))[: rng.integers(1, 4)].tolist()
    x = scattered(p, rng, a := values(rng, shape, dtype))
    found = p.gather(getattr(pool.fft, name)(x, **options))
    expected = getattr(np.fft, name)(a.astype(complex), **options)
    assert found.dtype == (np.complex64 if dtype in ("f4", "c8") else np.complex128)
    assert_allclose(found, expected, 0, 30 * np.finfo(found.dtype).eps * abs(expected).max())
    assert_array_equal(p.gather(x), a)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(2100, 1500), (3_000_000,)])
def test_arrays_of_many_bands(p, shape):
    x = p.random(shape, seed=0)
    assert_allclose(p.gather(pool.fft.fftn(x)), np.fft.fftn(p.gather(x)), 0, 1e-8)


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda: pool.fft.fft2(np.ones(4)), "Use fftn"),
        (lambda: pool.fft.fftn(np.ones(4), axes=[1]), "from -1 to 0"),
        (lambda: pool.fft.fftn(np.ones((0, 3))), "nothing to transform"),
        (lambda: pool.fft.fftn(np.ones(4), norm="unit"), "ortho"),
    ],
)
def test_refusals(p, call, advice):
    with pytest.raises(ValueError, match=advice):
        call()
