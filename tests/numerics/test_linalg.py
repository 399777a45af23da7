"""`solve` and `cholesky` beside LAPACK."""

import numpy as np
import pytest
import scipy.linalg
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import pool
from pool import spmd
from tests.numerics.arrays import backward_error, scattered, seeds, values

DTYPES = ["f8", "f4", "c16", "c8", "i8"]


def assert_as_good_as_lapack(a, x, b):
    expected = np.linalg.solve(a, b)
    assert (x.shape, x.dtype) == (expected.shape, expected.dtype)
    # NumPy computes single precision in double, and LAPACK's own error may be 0 by luck.
    lapack = scipy.linalg.lu_solve(scipy.linalg.lu_factor(a.astype(x.dtype)), b.astype(x.dtype))
    floor = np.finfo(x.dtype).eps / 4
    assert backward_error(a, x, b) <= 10 * max(backward_error(a, lapack, b), floor)


@settings(max_examples=20)
@given(seeds)
def test_solve(p, seed):
    rng = np.random.default_rng(seed)
    n, columns = rng.choice([1, 2, 3, 7, 33, 90]), [(), (1,), (3,), (50,)][rng.integers(4)]
    a, b = values(rng, (n, n), rng.choice(DTYPES)), values(rng, (n, *columns), rng.choice(DTYPES))
    a[a == 0] = 1
    given_a, given_b = scattered(p, rng, a), scattered(p, rng, b) if rng.integers(2) else b
    assert_as_good_as_lapack(a, p.gather(pool.linalg.solve(given_a, given_b)), b)
    assert_array_equal(p.gather(given_a), a)


def hard_matrix(kind, rng, n=100):
    noise = rng.normal(size=(n, n))
    return {
        "reversed": np.eye(n)[::-1] + 1e-15 * noise,
        "shifted": np.roll(np.eye(n), n // 2, axis=0),
        "graded": np.logspace(-4, 4, n)[:, None] * noise,
        # Pivoting along rows, in place of columns, would double its entries n times.
        "wilkinson": np.column_stack([(np.eye(n) - np.tri(n, k=-1))[:, :-1], np.ones(n)]).T,
    }[kind]


@pytest.mark.parametrize("kind", ["reversed", "shifted", "graded", "wilkinson"])
@pytest.mark.filterwarnings("error::pool.PoolWarning")
def test_pivots_come_from_other_workers(p, kind):
    rng = np.random.default_rng(0)
    a, b = hard_matrix(kind, rng), rng.normal(size=100)
    assert_as_good_as_lapack(a, p.gather(pool.linalg.solve(p.distribute(a), b)), b)


@pytest.mark.slow
def test_several_blocks_for_each_worker(p):
    rng = np.random.default_rng(1)
    noise, b = rng.normal(size=(1100, 1100)), rng.normal(size=1100)
    x = p.spmd(lambda: spmd.xp.asarray(np.split(noise, 2)[spmd.rank]), workers=2).to_dask()
    assert_as_good_as_lapack(noise, p.gather(pool.linalg.solve(x, b)), b)
    positive = np.tril(noise) + 100 * np.eye(1100)
    assert_allclose(
        p.gather(pool.linalg.cholesky(positive)), np.linalg.cholesky(positive), 0, 1e-12
    )


@settings(max_examples=10)
@given(seeds, st.sampled_from(DTYPES))
def test_cholesky(p, seed, dtype):
    rng = np.random.default_rng(seed)
    n = rng.choice([1, 2, 5, 41])
    root = values(rng, (n, n), dtype)
    a = root @ root.conj().T + np.diag(np.full(n, n, dtype)) + np.triu(root, 1)
    expected, found = np.linalg.cholesky(a), p.gather(pool.linalg.cholesky(scattered(p, rng, a)))
    assert found.dtype == expected.dtype
    assert_allclose(found, expected, 0, 200 * np.finfo(found.dtype).eps * abs(expected).max())


def test_formulas_and_empty_systems(p):
    a = p.distribute(np.eye(6)).rechunk(2)
    assert_allclose(p.gather(pool.linalg.solve(2 * a.T, a[0] + 1)), [1, *[0.5] * 5])
    assert p.gather(pool.linalg.solve(np.eye(0), np.ones(0))).shape == (0,)
    assert p.gather(pool.linalg.solve(a, np.ones((6, 0)))).shape == (6, 0)


@pytest.mark.parametrize("n", [3, 12, 70])
@pytest.mark.filterwarnings("error::pool.PoolWarning")
def test_a_matrix_that_only_rounding_keeps_from_being_singular_is_never_silent(p, n):
    rng = np.random.default_rng(n)
    a = rng.normal(size=(n, n - 1)) @ rng.normal(size=(n - 1, n))
    with pytest.raises((pool.PoolWarning, np.linalg.LinAlgError), match="ingular"):
        pool.linalg.solve(a, a[:, 0])


@pytest.mark.parametrize(
    ("call", "kind", "advice"),
    [
        (
            lambda la: la.solve(np.ones((9, 9)), np.ones(9)),
            np.linalg.LinAlgError,
            "^Singular.*lsqr",
        ),
        (
            lambda la: la.solve(np.diag([1, 1, 1, 0]), np.ones(4)),
            np.linalg.LinAlgError,
            "^Singular",
        ),
        (lambda la: la.cholesky(np.diag([1, 1, 1, -1])), np.linalg.LinAlgError, "not positive"),
        (lambda la: la.solve(np.ones((4, 3)), np.ones(4)), np.linalg.LinAlgError, r"3\).*lstsq"),
        (lambda la: la.cholesky(np.ones(4)), np.linalg.LinAlgError, r"square.*\(4,\)"),
        (lambda la: la.solve(np.eye(4), np.ones(5)), ValueError, r"\(4,\) or \(4, k\).*\(5,\)"),
        (lambda la: la.solve(np.eye(4), 1), ValueError, "single value"),
        (lambda la: la.solve(np.diag([1, np.nan]), np.ones(2)), ValueError, "NaN or infinity"),
        (lambda la: la.cholesky(np.diag([1, np.inf])), ValueError, "NaN or infinity"),
        (lambda la: la.solve(np.eye(2).astype(str), np.ones(2)), TypeError, "astype"),
    ],
)
def test_refusals(p, call, kind, advice):
    with pytest.raises(kind, match=advice):
        call(pool.linalg)


def test_a_block_is_sent_to_an_ordinary_cell(p):
    with pytest.raises(pool.PoolError, match="ordinary cell"):
        p.spmd(lambda x: pool.sort(x), p.ones(4), workers=1)
