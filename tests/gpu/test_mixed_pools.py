"""A pool in which only some workers have a GPU, and what stays on the CPU."""

import ctypes
import importlib.machinery
import sys

import distributed
import numpy as np
import pytest

import pool
from pool._gpu import remember_visible
from pool._serialization import pickling
from tests.gpu import test_cupy
from tests.gpu.conftest import stand_in_only
from tests.gpu.test_cupy import chunk_kinds


def lose_the_gpus():
    """One host gives all its workers the same GPUs, so this stands in for a node without any."""
    remember_visible([])
    pickling.to_gpu = None


@pytest.fixture
def gpu_pool(needs_gpu, shared_pool):
    made = shared_pool(3, env={"ONE_WORKER": "has no GPU"})
    made.spmd(lose_the_gpus, ranks=2)
    return made


def traffic(p):
    def count():
        return ctypes.c_size_t.in_dll(ctypes.CDLL("libcuda.so.1"), "cpucuda_traffic").value

    return sum(p.spmd(count, workers=2))


test_chunks_are_on_the_gpu = test_cupy.test_chunks_are_on_the_gpu_and_results_are_numpy
test_formulas_match_numpy = test_cupy.test_formulas_match_numpy
test_constructors_build_on_the_gpu = test_cupy.test_constructors_build_on_the_gpu


@stand_in_only
def test_chunks_stay_on_the_device_between_cells_and_dask(gpu_pool, gpu_cells):
    gpu_cells("own = spmd.xp.ones(1000)", workers=2)
    before = traffic(gpu_pool)
    gpu_cells["y"] = (gpu_cells["own"].to_dask() * 2).persist()
    assert gpu_cells.values("float(spmd.local_part(y).sum())") == [2000, 2000, 0]
    assert traffic(gpu_pool) - before < 200  # sums and checksums
    gpu_cells["own"].gather()
    assert traffic(gpu_pool) - before > 16_000


def test_gpu_work_runs_only_where_there_is_a_gpu_and_the_user_is_told(gpu_pool, capsys):
    gpu_pool._arrays.arrays()._devices._said.clear()
    x = gpu_pool.distribute(np.ones(40))
    gpu_pool.distribute(np.ones(40))
    told = "GPU arrays and their work are on workers 0-1 only: worker 2 has no GPU.\n"
    assert capsys.readouterr().out == told
    assert x.chunks == ((20, 20),)

    def where(chunk):
        import time

        time.sleep(0.01)  # long enough that an idle worker would be given some
        return np.array([distributed.get_worker().name])

    many = x.rechunk(1).persist()
    assert set(many.map_blocks(where, meta=np.empty(0, int)).compute()) == {0, 1}


def test_pieces_from_workers_with_and_without_a_gpu_make_one_array(gpu_cells):
    gpu_cells("own = spmd.xp.full((1, 2), spmd.rank)")
    x = gpu_cells["own"].to_dask()
    assert (x @ x.T).compute().tolist() == [[0, 0, 0], [0, 2, 4], [0, 4, 8]]


def test_types_that_a_gpu_cannot_hold(gpu_pool, capsys):
    words = np.array(["a", "b", "c"])
    assert chunk_kinds(gpu_pool.distribute(words)) == {"numpy"}
    assert "<U1 are on the CPU" in capsys.readouterr().out
    with pytest.raises(pool.ConfigError, match="cannot hold <U1"):
        gpu_pool.distribute(words, device="gpu")


@stand_in_only
def test_a_result_that_fits_on_no_gpu_still_arrives(no_pool, needs_gpu, tmp_path):
    (tmp_path / "small").write_text("gpu memory=32\ngpu memory=32\n")
    with pool.open("local", 2, env={"FAKEGPU_MACHINE": str(tmp_path / "small")}) as p:
        x = p.ones(40 * 2**17, device="gpu")
        assert x.compute().sum() == len(x)


@pytest.mark.parametrize(
    ("cupy", "said"),
    [
        ("raise ModuleNotFoundError(name='cupy')", "a GPU but no CuPy (%pool doctor says"),
        ("raise OSError('no libnvrtc')", "a GPU on which CuPy fails (OSError: no libnvrtc)"),
    ],
)
def test_a_gpu_without_a_working_cupy_is_explained(gpu_pool, tmp_path, cupy, said):
    (tmp_path / "cupy.py").write_text(cupy)

    def obstacle():
        from pool._arrays.worker import gpu

        with pytest.MonkeyPatch.context() as patch:
            patch.delitem(sys.modules, "cupy", raising=False)
            patch.syspath_prepend(tmp_path)
            patch.setattr(sys, "meta_path", [importlib.machinery.PathFinder])
            return gpu.obstacle()

    assert said in gpu_pool.spmd(obstacle, workers=1)[0]
