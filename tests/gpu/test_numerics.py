"""The numerics' own tests, on CuPy pieces. The stand-in has no FFT and no sparse products."""

import os

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import pool
from pool import spmd
from tests.gpu.conftest import stand_in_only
from tests.gpu.test_mixed_pools import lose_the_gpus
from tests.numerics import test_fft, test_files, test_linalg, test_sorting, test_sparse

pytestmark = pytest.mark.timeout(600)  # each new kernel is compiled
real_only = pytest.mark.skipif("FAKEGPU_MACHINE" in os.environ, reason="needs cuFFT or cuSPARSE")


@pytest.fixture
def p(gpu_pool):
    return gpu_pool


test_solve = test_linalg.test_solve
test_pivots_come_from_other_workers = test_linalg.test_pivots_come_from_other_workers
test_cholesky = test_linalg.test_cholesky
test_refusals = test_linalg.test_refusals
test_sort = test_sorting.test_sort
test_quantile = test_sorting.test_quantile
test_round_trip = test_files.test_round_trip


@real_only
def test_transforms_and_sparse_products(p):
    test_fft.test_transforms(p)
    test_sparse.test_products(p)


def kinds(p, array):
    return set(p.spmd(lambda x: type(spmd.local_part(x)).__module__.partition(".")[0], array))


def test_results_are_on_the_gpus(p, tmp_path):
    a = p.distribute(values := np.eye(6) * 4 + 1)
    p.write(a, tmp_path / "a.npy")
    results = [pool.linalg.solve(a, values), pool.linalg.cholesky(a), pool.sort(a, None)]
    for result in [*results, pool.sort(a, 0), p.read(tmp_path / "a.npy")]:
        assert kinds(p, result) == {"cupy"}
    assert kinds(p, pool.linalg.solve(p.distribute(values, device="cpu"), a)) == {"numpy"}
    assert_allclose(pool.linalg.operator(a).H @ values[0], values @ values[0])


def test_workers_without_a_gpu_are_left_out(needs_gpu, shared_pool, tmp_path):
    p = shared_pool(3, env={"ONE_WORKER": "has no GPU"})
    p.spmd(lose_the_gpus, ranks=2)
    np.save(tmp_path / "a.npy", values := np.eye(6) * 4 + 1)
    joined = p.spmd(lambda: spmd.xp.asarray(np.split(values, 3)[spmd.rank])).to_dask()
    for a in p.read(tmp_path / "a.npy"), joined:
        assert_allclose(p.gather(pool.linalg.solve(a, p.ones(6, device="cpu"))), 0.1)
    assert_array_equal(p.gather(p.distribute(sp.csr_array(values))).toarray(), values)


def test_sparse_rows_are_on_the_gpus(p):
    matrix = p.distribute(sp.eye_array(5))
    assert kinds(p, matrix) == {"cupyx"}
    assert_array_equal(p.gather(matrix).toarray(), np.eye(5))
    assert kinds(p, p.distribute(sp.eye_array(5, dtype=int))) == {"scipy"}


@stand_in_only
@pytest.mark.parametrize("shape", [(24,), (5, 7)])
def test_all_of_a_transform_but_cufft_itself(p, shape):
    def replace_cufft():
        xp = spmd.xp
        usual = xp.fft.fft
        xp.fft.fft = lambda values, **options: xp.asarray(np.fft.fft(values.get(), **options))
        return usual

    usual, x = p.spmd(replace_cufft), p.random(shape, seed=0)
    try:
        result = pool.fft.fftn(x)
    finally:
        p.spmd(lambda usual: setattr(spmd.xp.fft, "fft", usual), usual)
    assert kinds(p, result) == {"cupy"}
    assert_allclose(p.gather(result), np.fft.fftn(p.gather(x)), atol=1e-12)
