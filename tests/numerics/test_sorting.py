"""`pool.sort` and `pool.quantile` beside NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal

import pool
from tests.numerics.arrays import scattered, seeds, values

SHAPES = [(1,), (2,), (9,), (300,), (301,), (6, 11), (3, 4, 5)]
QUANTILES = [0, 1, 0.5, 0.123, [0, 0.25, 1 / 3, 0.999, 1], np.array([[0.1], [0.9]]), [0, 1]]


def awkward(rng, dtypes):
    """An array with ties, and perhaps NaN or infinity, and an axis of it."""
    array = values(rng, SHAPES[rng.integers(len(SHAPES))], rng.choice(dtypes))
    array[rng.random(array.shape) < rng.choice([0, 0.5, 1])] = array.flat[0]
    if array.dtype.kind == "f":
        array[rng.random(array.shape) < rng.choice([0, 0.1])] = rng.choice(
            [np.nan, np.inf, -np.inf]
        )
    return array, [None, *range(-1, array.ndim)][rng.integers(array.ndim + 2)]


@settings(max_examples=25)
@given(seeds)
def test_sort(p, seed):
    rng = np.random.default_rng(seed)
    array, axis = awkward(rng, ["f8", "f4", "i8", "u1"])
    x = scattered(p, rng, array)
    assert_array_equal(p.gather(pool.sort(x, axis)), np.sort(array, axis), strict=True)
    assert_array_equal(p.gather(x), array)


@settings(max_examples=25)
@given(seeds)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_quantile(p, seed):
    rng = np.random.default_rng(seed)
    (array, axis), q = awkward(rng, ["f8", "f8", "f4", "i8"]), QUANTILES[rng.integers(7)]
    found, expected = pool.quantile(scattered(p, rng, array), q, axis), np.quantile(array, q, axis)
    assert (type(found), found.dtype, found.shape) == (
        type(expected),
        expected.dtype,
        expected.shape,
    )
    # Some releases of NumPy round q to the array's precision.
    assert_allclose(found, expected, 0, 1e-4 if array.dtype == np.float32 else 0)


@pytest.mark.parametrize(
    "array",
    [
        np.array([]),
        np.array([True, False] * 3),
        np.array(["pear", "", "fig", "apple", "fig"]),
        np.array(["2020-01-02", "NaT", "1999-05-05", "NaT", "2001"], "M8[D]"),
        np.array([1 + 2j, complex(np.nan, 1), 1 - 2j, complex(0, np.nan), 0]),
        np.array([2**63 - 1, 2**63 - 2, -(2**63), 2**63 - 3]),
    ],
    ids=lambda array: str(array.dtype),
)
def test_other_types(p, array):
    assert str(p.gather(pool.sort(p.distribute(array, device="cpu")))) == str(np.sort(array))


def test_ties_are_shared_evenly(p):
    assert pool.sort(p.distribute(np.ones(40), sizes=[40, 0, 0, 0])).chunks == ((10,) * 4,)


@pytest.mark.slow
def test_pieces_of_many_slabs(p):
    x = p.random(9_000_001, seed=0)
    assert_array_equal(p.gather(pool.sort(x)), np.sort(p.gather(x)))


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda: pool.quantile(np.ones(4), 50), r"range \[0, 1\]"),
        (lambda: pool.quantile(np.ones(0), 0.5), "empty array"),
        (lambda: pool.sort(np.ones(4), 1), "from -1 to 0"),
        (lambda: pool.sort(np.array([1, None])), "not object"),
    ],
)
def test_refusals(p, call, advice):
    with pytest.raises((ValueError, TypeError), match=advice):
        call()
