"""Whatever a Dask formula gives with device="cpu", it gives with device="auto"."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
import scipy.linalg
import scipy.ndimage
import scipy.signal
import scipy.special
import xarray
from numpy.testing import assert_allclose, assert_array_equal

from tests.gpu.test_cupy import chunk_kinds

V = np.random.default_rng(0).normal(size=(12, 6))
W = np.arange(6.0)
SCOPE = {"da": da, "dask": dask, "dd": dd, "np": np, "scipy": scipy, "xarray": xarray}
SCOPE |= {"V": V, "W": W}

# x is V, v its first column, k that as small whole numbers, and s a square matrix in square chunks.
ON_THE_GPU = """
x + 2 * x - x / 3
x**2 % 1.5
x // 0.3
-abs(x)
np.sqrt(abs(x)) + np.log1p(abs(x))
np.arctan2(x, x[::-1])
np.maximum(x, W)
x.clip(-1, 1).round(1)
np.sign(x) * np.floor(x)
np.modf(x)[0]
(x > 0) & (x < 1)
np.isnan(np.where(x > 1, np.nan, x))
np.nan_to_num(np.where(x > 1, np.nan, x))
np.isclose(x, V)
x.astype("f4")
(x + 1j * x).conj().imag
x - W
W * x
x @ W
V.T @ x
x.T @ x
np.dot(x, V.T)
np.tensordot(x, V, axes=(0, 0))
np.einsum("ij,kj->ik", x, x)
np.outer(v, W)
np.vdot(v, v)
x.sum()
x.prod(axis=1)
x.mean(axis=0, keepdims=True)
x.var(ddof=1)
x.min(axis=0)
np.ptp(x, axis=1)
x.argmax()
x.argmin(axis=0)
np.nanmean(np.where(x > 1, np.nan, x), axis=0)
np.nanmax(np.where(x > 1, np.nan, x))
(x > 2).any(axis=0)
np.count_nonzero(x > 0)
np.average(x, axis=1, weights=W)
da.moment(x, 3)
x.cumsum(axis=0)
x.cumprod(axis=1)
np.diff(x, axis=0)
np.cov(x.T)
np.corrcoef(x.T)
np.trace(x)
x[3]
x[3, 2]
x[::-2, 1:4]
x[[5, 0, 11, 5]]
x[:, W > 2]
x[v > 0]
x[x > 0]
x[None, ..., 0]
x.reshape(12, 2, 3)
x.ravel()
x.rechunk((5, 2))
np.concatenate([V, x])
np.stack([x, x + 1], axis=2)
np.block([[x, x], [V, x]])
np.roll(x, 5, axis=0)
np.flip(x, 0)
np.rot90(x)
np.tile(x, (2, 1))
np.repeat(x, 2, axis=0)
np.broadcast_to(v, (3, 12))
np.triu(x)
np.diag(v)
np.pad(x, 1)
np.pad(x, 2, mode="reflect")
np.delete(x, 4, axis=0)
np.where(x > 0, V, 0)
x + np.ones_like(x) + da.ones((12, 6), chunks=4)
x * da.arange(6)
np.bincount(k, minlength=5)
np.linalg.norm(x)
np.linalg.svd(x, full_matrices=False)[1]
abs(np.linalg.qr(x)[1])
x.map_blocks(np.tanh)
x.map_blocks(lambda b, w: b * w, w=W)
x.map_blocks(lambda b, block_id: b + block_id[0], dtype=float)
x.map_overlap(lambda b: b + np.roll(b, 1, 0), depth=1, boundary="periodic")
da.coarsen(np.sum, x, {0: 2})
da.blockwise(np.add, "ij", x, "ij", W, "j", dtype=float)
dask.delayed(np.sum)(x)
xarray.DataArray(x, dims=["a", "b"]).mean("a").data
"""
ANYWHERE = """
da.percentile(v, [10, 50, 90])
np.median(x, axis=0)
np.nanmedian(x, axis=1)
np.quantile(x, 0.3, axis=1)
np.digitize(x, np.array([-1.0, 0, 1]))
np.histogram(x, bins=4, range=(-2, 2))[0]
np.histogram(v, bins=np.array([-3.0, 0, 3]), weights=abs(v))[0]
np.histogram2d(v, x[:, 1], bins=2, range=[(-3, 3), (-3, 3)])[0]
np.unique(k)
np.unique(k, return_counts=True)[1]
np.unique(k, return_inverse=True)[1]
np.isin(k, [1, 3])
da.searchsorted(da.arange(5), k)
da.topk(v, 3)
da.argtopk(v, 3)
np.nonzero(x > 1)[0]
np.argwhere(x > 1)
np.nanargmax(x, axis=0)
np.nancumsum(x, axis=0)
x.cumsum(axis=0, method="blelloch")
x[k]
x.vindex[[0, 7, 11], [1, 2, 3]]
np.take(v, k)
da.choose(k % 2, [v, -v])
np.select([x > 1, x < -1], [x, -x], 7)
np.piecewise(v, [v < 0, v >= 0], [-1, 1])
np.compress(W > 1, x, axis=1)
np.insert(x, 2, 9.0, axis=0)
np.gradient(x, axis=0)
np.diagonal(x)
np.pad(x, 1, mode="mean")
np.pad(x, 1, mode="linear_ramp")
np.unravel_index(k, (2, 3))[0]
np.lib.stride_tricks.sliding_window_view(v, 3)
np.apply_along_axis(lambda row: np.polyval(W, row), 1, x)
np.apply_along_axis(np.sort, 1, x)
da.apply_gufunc(scipy.special.softmax, "(i)->(i)", x, vectorize=True)
da.frompyfunc(lambda a: a + 1, 1, 1)(v).astype(float)
np.fft.fft(x, axis=1)
np.fft.rfft2(x.rechunk(-1))
da.linalg.solve(s, v[:6].rechunk(3))
da.linalg.cholesky(s, lower=True)
da.linalg.inv(s)
da.linalg.lstsq(x, v)[0]
da.ma.masked_greater(x, 1).sum(axis=0)
da.ma.filled(da.ma.masked_less(x, 0), 9)
da.ma.masked_array(x, V > 0) + x
k.astype(str)
k.astype("M8[D]")
v.astype(object)
x.map_blocks(lambda b: b * W)
x.map_blocks(np.asarray)
x.map_blocks(lambda b, w: b * w + W, w=W)
x.map_blocks(lambda b: np.array([[len(set(b.ravel().tolist()))]]), chunks=(1, 1))
x.map_blocks(scipy.special.erf)
x.map_blocks(scipy.signal.detrend)
x.map_blocks(scipy.ndimage.convolve, weights=np.ones((1, 3)))
x.map_overlap(scipy.ndimage.gaussian_filter, depth=2, boundary="reflect", sigma=0.4)
da.reduction(x, scipy.special.logsumexp, scipy.special.logsumexp, dtype=float)
dask.delayed(scipy.linalg.svdvals)(x.to_delayed()[0, 0])
dd.from_dask_array(x).sum().to_dask_array()
xarray.DataArray(x, dims=["a", "b"]).rolling(a=3).mean().data
assigned(x, np.s_[2:9, 1], V[2:9, 0])
assigned(x, x > 0, 0)
np.quantile(np.where(x > 1.3, np.nan, x), 0.5, axis=0)
np.nanquantile(np.where(x > 1.3, np.nan, x), 0.5, axis=0)
da.percentile(np.where(v > 1, np.nan, v), [50])
np.median(np.where(x > 1.3, np.nan, x), axis=0)
np.where(x > 1.3, np.nan, x).max(axis=0)
assigned(x, [1, 7], W)
"""


def assigned(x, index, value):
    x = x.copy()
    x[index] = value
    return x


@pytest.fixture
def scopes(gpu_pool):
    def operands(device):
        x = gpu_pool.distribute(V, device=device)
        derived = {"v": x[:, 0], "k": abs(x[:, 0] * 3).astype(int) % 5, "s": (x.T @ x).rechunk(3)}
        return SCOPE | derived | {"x": x, "assigned": assigned}

    if not hasattr(gpu_pool, "scopes"):
        gpu_pool.scopes = operands("cpu"), operands("auto")
        assert chunk_kinds(gpu_pool.scopes[1]["x"]) == {"cupy"}
    return gpu_pool.scopes


def compare(formula, scopes):
    expected, got = (eval(formula, scope).compute() for scope in scopes)
    assert (type(got), got.dtype, got.shape) == (type(expected), expected.dtype, expected.shape)
    assert_array_equal(np.ma.getmaskarray(got), np.ma.getmaskarray(expected))
    if got.dtype.kind in "fc":
        assert_allclose(got, expected, rtol=1e-6 if got.dtype == "f4" else 1e-9, atol=1e-12)
    else:
        assert_array_equal(got, expected)


@pytest.mark.parametrize("formula", ON_THE_GPU.strip().splitlines())
def test_ordinary_formulas_stay_on_the_gpu(scopes, formula, capsys):
    compare(formula, scopes)
    assert "host memory" not in capsys.readouterr().out


@pytest.mark.parametrize("formula", ANYWHERE.strip().splitlines())
def test_other_formulas_give_the_same(scopes, formula):
    compare(formula, scopes)


def test_a_step_in_host_memory_is_named_once_and_its_result_returns(gpu_pool, capsys, tmp_path):
    def smooth(chunk):
        with open(tmp_path / "calls", "a") as calls:
            calls.write(".")
        return scipy.ndimage.uniform_filter(chunk, 2)

    x = gpu_pool.distribute(V)
    for array in x, x + 1:
        assert chunk_kinds(array.map_blocks(smooth, meta=V[:0])) == {"cupy"}
    [said] = [line for line in capsys.readouterr().out.splitlines() if "host memory" in line]
    assert said.startswith("The step `smooth` does not work on CuPy arrays (TypeError: Implicit")
    assert len((tmp_path / "calls").read_text()) == 2 * 2 * x.npartitions


def test_a_store_is_tried_once(gpu_pool, tmp_path):
    class Target:
        def __setitem__(self, index, chunk):
            with open(tmp_path / "calls", "a") as calls:
                print(type(chunk).__module__, file=calls)
            raise ValueError("the disk is full")

    with pytest.raises(ValueError, match="the disk is full"):
        da.store(gpu_pool.distribute(V).blocks[0], Target(), lock=False)
    assert (tmp_path / "calls").read_text() == "numpy\n"


def test_arrays_are_written_to_files(gpu_pool, tmp_path):
    x = gpu_pool.distribute(V)
    x.to_zarr(tmp_path / "x.zarr")
    da.to_npy_stack(tmp_path / "stack", x)
    assert_array_equal(da.from_zarr(tmp_path / "x.zarr"), V)
    assert_array_equal(da.from_npy_stack(tmp_path / "stack"), V)


def test_a_functions_own_error_is_the_one_raised(gpu_pool):
    def for_numpy(chunk):
        return np.asarray(chunk).reshape(7)

    def for_cupy(chunk):
        return chunk.get().reshape(7)

    for function in for_numpy, for_cupy:
        with pytest.raises(ValueError, match="cannot reshape"):
            gpu_pool.distribute(V).map_blocks(function, meta=V[:0]).compute()


def test_a_matrix_that_is_not_positive_definite_is_an_error(gpu_pool):
    with pytest.raises(np.linalg.LinAlgError):
        da.linalg.cholesky(gpu_pool.distribute([[1.0, 2], [2, 1]]).rechunk(2)).compute()


def test_a_change_in_place_is_not_made_twice(gpu_pool):
    def shifted(chunk):
        chunk -= 1
        return np.asarray(chunk)

    with pytest.raises(TypeError, match="`shifted` had changed its argument"):
        (gpu_pool.distribute(V) * 2).map_blocks(shifted, meta=V[:0]).compute()


def test_inputs_that_are_not_chunks_are_left_alone(gpu_pool):
    def ring():
        made = {}
        made["self"] = made
        return made

    gpu_pool.ones(3)
    client = gpu_pool.dask()
    assert client.submit(lambda held: held["self"] is held, client.submit(ring)).result()
