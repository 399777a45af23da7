"""The GPU path without a GPU: a stand-in driver lists two, and a stand-in CuPy computes."""

import sys
from pathlib import Path

import distributed
import numpy as np
import pytest

import pool
from pool._comm import pickling
from pool._gpu import remember_visible
from tests.doctor.conftest import driver_folder  # noqa: F401
from tests.gpu.test_cupy import *  # noqa: F403
from tests.gpu.test_cupy import chunk_kinds


def lose_the_gpus():
    """One host gives all its workers the same GPUs, so this stands in for a node without any."""
    remember_visible([])
    pickling.to_gpu = None


@pytest.fixture
def gpu_pool(shared_pool, driver_folder):  # noqa: F811
    machine = driver_folder / "two.txt"
    machine.write_text('gpu name="Stand-in A1"\ngpu name="Stand-in A1"\n')
    env = {
        "LD_LIBRARY_PATH": str(driver_folder),
        "FAKEGPU_MACHINE": str(machine),
        "PYTHONPATH": str(Path(__file__).parent / "stand_in"),
    }
    made = shared_pool(3, env=env)
    made.spmd(lose_the_gpus, ranks=2)
    yield made
    assert "cupy" not in sys.modules


def traffic(p):
    return p.spmd(lambda: dict(pool.spmd.xp.traffic), workers=2).gather()


def test_the_stand_in_refuses_what_cupy_refuses(gpu_cells):
    gpu_cells("import numpy as np; v = spmd.xp.ones(2)", workers=1)
    for mistake in "np.asarray(v)", "v + np.ones(2)", "np.concatenate([np.ones(2), v])":
        with pytest.raises(TypeError, match=r"Implicit conversion|Unsupported type"):
            gpu_cells(mistake, workers=1)


def test_chunks_stay_on_the_device_between_cells_and_dask(gpu_pool, gpu_cells):
    gpu_cells("own = spmd.xp.ones(1000)", workers=2)
    before = traffic(gpu_pool)
    gpu_cells["y"] = (gpu_cells["own"].to_dask() * 2).persist()
    assert gpu_cells.values("float(spmd.local_part(y).sum())") == [2000, 2000, 0]
    assert traffic(gpu_pool) == before


def test_gpu_work_runs_only_where_there_is_a_gpu_and_the_user_is_told(gpu_pool, capsys):
    gpu_pool._arrays()._devices._said.clear()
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


def test_a_result_that_fits_on_no_gpu_still_arrives(gpu_pool):
    x = gpu_pool.ones(2**26 + 2**20, "u1", device="gpu")
    assert x.compute().sum() == len(x)


@pytest.mark.parametrize(
    ("cupy", "said"),
    [
        ("raise ModuleNotFoundError(name='cupy')", "a GPU but no CuPy (install jupyter-pool["),
        ("raise OSError('no libnvrtc')", "a GPU on which CuPy fails (OSError: no libnvrtc)"),
    ],
)
def test_a_gpu_without_a_working_cupy_is_explained(gpu_pool, tmp_path, cupy, said):
    (tmp_path / "cupy.py").write_text(cupy)

    def obstacle():
        from pool._arrays import gpu

        with pytest.MonkeyPatch.context() as patch:
            patch.delitem(sys.modules, "cupy", raising=False)
            patch.syspath_prepend(tmp_path)
            return gpu.obstacle()

    assert said in gpu_pool.spmd(obstacle, workers=1)[0]
