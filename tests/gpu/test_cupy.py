"""CuPy on the workers."""

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

VALUES = np.random.default_rng(0).normal(size=(12, 5))


def chunk_kinds(array):
    def kind(chunk):
        return np.full((1,) * chunk.ndim, type(chunk).__module__.partition(".")[0], object)

    ones = (1,) * array.ndim
    return set(array.map_blocks(kind, chunks=ones, meta=np.empty(ones, object)).compute().flat)


def test_chunks_are_on_the_gpu_and_results_are_numpy(gpu_pool):
    x = gpu_pool.distribute(VALUES, device="gpu")
    assert chunk_kinds(x) == chunk_kinds((x @ x.T).persist()) == {"cupy"}
    for result in x.compute(), np.asarray(x), gpu_pool.gather(x), gpu_pool.gather(x + 0):
        assert type(result) is np.ndarray
        assert_array_equal(result, VALUES)


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: (x @ x.T).sum(),
        lambda x: x.std(axis=0) + x.mean() + x.max(axis=0),
        lambda x: np.exp(x[::2, 1:]).cumsum(axis=0),
        lambda x: np.linalg.svd(x)[1],
        # Operands from the notebook, which CuPy alone would refuse.
        lambda x: x @ np.arange(5.0),
        lambda x: (x - VALUES.mean(axis=0)) * np.ones_like(x),
        lambda x: np.concatenate([x, VALUES]),
        lambda x: np.where(x > 0, x, 0)[[7, 0, 3]],
    ],
)
def test_formulas_match_numpy(gpu_pool, formula):
    result = formula(gpu_pool.distribute(VALUES, device="gpu")).compute()
    assert type(result).__module__ == "numpy"
    assert_allclose(result, formula(VALUES), atol=1e-12)


def test_constructors_build_on_the_gpu(gpu_pool):
    p = gpu_pool
    counting = p.from_function(lambda rank: np.full(2, rank))
    made = [p.zeros((4, 2)), p.ones(5, "f4"), p.random(100, seed=1), counting]
    assert [chunk_kinds(x) for x in made] == [{"cupy"}] * 4
    zeros, ones, random, _ = da.compute(*made)
    assert (zeros.sum(), ones.sum(), len(set(random))) == (0, 5, 100)
    assert_array_equal(counting[:4], [0, 0, 1, 1])
    assert chunk_kinds(p.redistribute(made[0], 1)) == {"cupy"}
    assert chunk_kinds(p.distribute(made[0], device="cpu")) == {"numpy"}


def test_dask_and_cells_share_device_memory(gpu_pool, gpu_cells):
    gpu_cells("own = spmd.xp.arange(4.0) + 10 * spmd.rank", workers=2)
    x = gpu_cells["x"] = gpu_cells["own"].to_dask()
    shares = "bool(spmd.xp.shares_memory(own, spmd.local_part(x)))"
    assert gpu_cells.values(shares, workers=2) == [True, True]
    total = x.sum().persist()
    # The same values in another order: a plain sum of the bytes would miss it.
    gpu_cells("spmd.local_part(x)[:] = own[::-1].copy()", workers=2)
    assert_array_equal(x, [3, 2, 1, 0, 13, 12, 11, 10])
    assert (x * np.arange(8)).sum().compute() == 252
    name = x.name
    gpu_cells("own.sum()", workers=2)
    assert x.name == name
    assert total.compute() == 52


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("spmd.broadcast(v, root=1)", [[2, 3], [2, 3]]),
        ("spmd.plus(v)", [[3, 5], [3, 5]]),
        ("spmd.reduce(xp.maximum, v)", [[2, 3], [2, 3]]),
        ("spmd.cat(v)", [[1, 2, 2, 3]] * 2),
        ("spmd.scatter([v, v * 10])", [[1, 2], [10, 20]]),
        ("spmd.gather(v)[1 - spmd.rank]", [[2, 3], [1, 2]]),
        ("spmd.all_to_all([v, v * 10])[1 - spmd.rank]", [[2, 3], [10, 20]]),
        ("spmd.send_receive({'v': v}, 1 - spmd.rank, 1 - spmd.rank)['v']", [[2, 3], [1, 2]]),
        ("(spmd.send(v, 1 - spmd.rank), v.fill(0), spmd.receive())[2]", [[2, 3], [1, 2]]),
        ("spmd.plus(xp.ones(300_000))[-2:]", [[2, 2], [2, 2]]),
        ("spmd.plus(v.sum())", [8, 8]),
    ],
)
def test_cupy_values_pass_through_every_collective(gpu_cells, call, expected):
    gpu_cells(f"xp = spmd.xp; v = xp.arange(2) + spmd.rank + 1; got = {call}", workers=2)
    assert gpu_cells.values("type(got).__module__", workers=2) == ["cupy", "cupy"]
    got = gpu_cells["got"].gather()
    assert {type(value) for value in got} == {np.ndarray}
    assert_array_equal(got, expected)


def test_running_out_of_gpu_memory_names_the_worker_the_gpu_and_the_sizes(gpu_pool, gpu_cells):
    [gpu] = gpu_cells.values("spmd.gpu", workers=1)
    x = gpu_pool.ones(2, device="gpu")
    with pytest.raises(MemoryError) as caught, dask.annotate(workers=[0]):
        huge = x.map_blocks(lambda c: np.empty_like(c, shape=2**37), meta=np.empty(0))
        huge.blocks[0].compute(optimize_graph=False)
    for fact in "Worker ", gpu.name, "1,099,511,627,776 bytes", 'device="cpu"':
        assert fact in str(caught.value)
    with pytest.raises(MemoryError, match=r"(?s)Worker 0 .*TiB piece of a \(2, 137438953472\)"):
        gpu_pool.zeros((2, 2**37), device="gpu")
    with pytest.raises(MemoryError, match=f"Worker 0 .*1,099,511,627,776 bytes.*{gpu.name}"):
        gpu_cells("spmd.xp.empty(2**37)", workers=1)
    assert x.sum().compute() == 2


@pytest.mark.parametrize("on_gpu", [0, 1])
def test_numpy_on_one_rank_and_cupy_on_another(gpu_cells, on_gpu):
    gpu_cells(f"import numpy; v = (spmd.xp if spmd.rank == {on_gpu} else numpy).ones(2)", workers=2)
    assert_array_equal(gpu_cells.values("spmd.plus(v)", workers=2), [[2, 2]] * 2)
    assert_array_equal(gpu_cells.values("spmd.cat(v)", workers=2), [[1] * 4] * 2)
