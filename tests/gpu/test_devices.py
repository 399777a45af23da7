"""Workers with two GPUs each, whichever is current."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pool
from pool._gpu import context
from tests.support import Cells

pytestmark = pytest.mark.usefixtures("needs_two_gpus")


@pytest.fixture
def gpu_pool(shared_pool):
    made = shared_pool(2)
    yield made
    made.spmd(lambda: pool.spmd.xp.cuda.Device(0).use())


def device_of(chunk):
    return np.array([chunk.device.id])


def test_arrays_that_were_made_on_the_second_device(gpu_pool, gpu_cells):
    gpu_cells("import cupy\nwith cupy.cuda.Device(1):\n    v = cupy.arange(3.0)")
    x = gpu_cells["x"] = gpu_cells["v"].to_dask()
    gpu_cells("n = 1")
    assert (x + 1).sum().compute() == 12
    assert_array_equal(x * gpu_pool.distribute(np.arange(6.0)), [0, 1, 4, 0, 4, 10])
    assert_array_equal(gpu_pool.redistribute(x, sizes=[1, 5]), [0, 1, 2] * 2)
    gpu_cells("with v.device:\n    v += 1")
    assert x.sum().compute() == 12
    for call in "plus(v)", "reduce(cupy.add, v)", "cat(v)[:3]", "broadcast(v)":
        assert gpu_cells.values(f"spmd.{call}.device.id") == [1, 1]
    assert_array_equal(gpu_cells.values("spmd.plus(v)"), [[2, 4, 6]] * 2)


def test_a_cell_keeps_its_device_and_the_pool_keeps_to_the_workers_own(gpu_pool, gpu_cells):
    gpu_cells["x"] = gpu_pool.ones(4)
    gpu_cells("import cupy; part = spmd.local_part(x); cupy.cuda.Device(1).use()")
    assert (
        gpu_cells.values("cupy.cuda.Device().id, float(spmd.plus(part).get().sum())")
        == [(1, 4)] * 2
    )
    assert_array_equal(gpu_pool.zeros(2).map_blocks(device_of, meta=np.empty(0, int)), [0, 0])
    assert gpu_pool.map(lambda _: pool.spmd.xp.ones(1).device.id, range(4)) == [0] * 4
    assert gpu_cells.values("cupy.cuda.Device().id") == [1, 1]


def test_a_task_that_switches_device_harms_nothing_after_it(gpu_pool, gpu_cells):
    def switch(value):
        pool.spmd.xp.cuda.Device(1).use()
        return value

    x = gpu_pool.ones(4)
    gpu_pool.map(switch, range(8))
    assert (x.map_blocks(switch, meta=np.empty(0)) + 1).sum().compute() == 8
    assert (x * 3).sum().compute() == 12
    assert gpu_cells.values("spmd.xp.cuda.Device().id") == [0, 0]


def test_running_out_of_memory_names_the_card_that_is_full(gpu_cells):
    [(own, other)] = gpu_cells.values("spmd.gpus()", workers=1)
    with pytest.raises(MemoryError) as caught:
        gpu_cells("with spmd.xp.cuda.Device(1):\n    spmd.xp.empty(2**37)", workers=1)
    assert other.pci in str(caught.value) and own.pci not in str(caught.value)


BY_RANK = """
import cupy
cupy.cuda.Device(spmd.rank % spmd.gpu_count()).use()
card = cupy.ones(1).device.pci_bus_id
"""


def test_choosing_a_device_by_rank_is_warned_of_once(gpu_cells):
    with pytest.warns(pool.PoolWarning, match="0-1 all compute on .* is idle.*--gpu-order host"):
        gpu_cells(BY_RANK)
    assert gpu_cells["card"][0] == gpu_cells["card"][1]
    with warnings.catch_warnings(action="error"):
        gpu_cells(BY_RANK)


@pytest.mark.parametrize("each", [None, 1])
def test_the_hosts_order_is_torchruns(no_pool, each):
    p = pool.open("local", 2, gpu_order="host", gpus_per_worker=each)
    cells = Cells(p)
    first, second = cells.values("spmd.gpus()")
    assert first == second == cells.values("spmd.gpu")
    assert cells.values("__import__('os').environ['LOCAL_RANK']") == ["0", "1"]
    assert p.map(lambda _: context.active_devices(), range(4)) == [[]] * 4

    assert cells.values("spmd.xp.ones(1).device.id") == [0, 1]
    x = p.ones(2)
    assert_array_equal(x.map_blocks(device_of, meta=np.empty(0, int)), [0, 1])
    assert (x[::-1] + x).sum().compute() == 4
    assert p.spmd(context.active_devices) == [[0], [1]]
    with warnings.catch_warnings(action="error"):
        cells(BY_RANK)
    assert [card.lower() for card in cells["card"]] == [gpu.pci for gpu in first]


def test_a_gpu_that_arrays_leave_idle_is_mentioned(no_pool, capsys):
    pool.open("local", 1, gpus_per_worker=2).ones(4)
    assert "Arrays use 1 of the pool's 2 GPUs" in capsys.readouterr().out
