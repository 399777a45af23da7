"""Sparse matrices by rows, and SciPy's iterative methods on `pool.linalg.operator`."""

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal

import pool
from pool import spmd
from tests.numerics.arrays import scattered, seeds, values


@settings(max_examples=10)
@given(seeds)
def test_products(p, seed):
    rng = np.random.default_rng(seed)
    rows, columns = rng.choice([1, 3, 20], 2)
    dense = values(rng, (rows, columns), rng.choice(["f8", "c16", "i8"]))
    dense[rng.random(dense.shape) < 0.6] = 0
    more, dtype = [(), (1,), (4,)][rng.integers(3)], rng.choice(["f8", "c16"])
    x, y = values(rng, (columns, *more), dtype), values(rng, (rows, *more), dtype)
    matrix = p.distribute([sp.csr_matrix, sp.csc_array, sp.coo_array][rng.integers(3)](dense))
    assert_array_equal(p.gather(matrix).toarray(), dense, strict=True)
    assert_allclose(p.gather(matrix @ (scattered(p, rng, x) if seed % 2 else x)), dense @ x)
    for operator in map(pool.linalg.operator, [matrix, scattered(p, rng, dense)]):
        assert_allclose(operator @ x, dense @ x)
        assert_allclose(operator.H @ y, dense.conj().T @ y)
        assert_allclose(operator.T @ y, dense.T @ y)


@pytest.mark.parametrize("form", [sp.csr_array, np.asarray])
def test_scipys_iterative_methods(p, form):
    dense = np.diag(np.linspace(4, 5, 12) ** 2) + np.eye(12, k=1) + np.eye(12, k=-1)
    operator, b = pool.linalg.operator(p.distribute(form(dense))), np.arange(12.0)
    for method in sla.cg, sla.gmres:
        x, failed = method(operator, b, rtol=1e-10)
        assert not failed
        assert_allclose(dense @ x, b, atol=1e-8)
    largest = np.linalg.eigvalsh(dense)[-2:]
    assert_allclose(np.sort(sla.eigsh(operator, 2, v0=b)[0]), largest)
    assert_allclose(np.sort(sla.svds(operator, 2, v0=b)[1]), largest)


def test_an_operator_follows_a_write_to_its_array(p):
    operator = pool.linalg.operator(x := p.ones((4, 4)))
    p.spmd(lambda x: spmd.local_part(x).fill(2), x)
    assert_array_equal(operator @ np.ones(4), [8] * 4)


def test_rows_in_a_block(p, cells):
    dense = np.arange(18.0).reshape(6, 3)
    cells["S"] = p.distribute(sp.csr_array(dense), sizes=[1, 0, 3, 2])
    for rows, index in cells.values("spmd.local_part(S), spmd.global_indices(S)"):
        assert_array_equal(rows.toarray(), dense[index])
    cells("spmd.local_part(S).data[:] *= 2")
    assert_array_equal(p.gather(cells["S"]).toarray(), 2 * dense)
    assert (
        spmd.local_part(cells["S"]).shape == dense[spmd.global_indices(cells["S"])].shape == (6, 3)
    )
    with pytest.raises(TypeError, match="only a block on all of those"):
        cells("spmd.local_part(S)", workers=3)


def test_rows_can_be_built_on_the_workers(p):
    matrix = p.from_function(lambda rank: sp.eye_array(2, 8, k=2 * rank) * rank)
    assert_array_equal(p.gather(matrix @ np.ones(8)), [0, 0, 1, 1, 2, 2, 3, 3])


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda p, s: s @ np.ones(5), r"4 rows.*\(5,\)"),
        (lambda p, s: s @ s, "needs a dense x"),
        (lambda p, s: np.ones(4) @ s, r"operator\(S\)"),
        (lambda p, s: pool.linalg.solve(s, np.ones(4)), "cg or gmres"),
        (lambda p, s: pool.linalg.solve(sp.eye_array(4), np.ones(4)), "cg or gmres"),
        (lambda p, s: p.distribute(sp.eye_array(4), axis=1), "cut by rows"),
        (lambda p, s: p.write(s, "s.npy"), "save_npz"),
    ],
)
def test_refusals(p, call, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        call(p, p.distribute(sp.eye_array(4)))
