"""A kernel that faults, and memory that runs out."""

import numpy as np
import pytest

import pool
from pool._gpu import context
from tests.gpu.conftest import stand_in_only
from tests.support import Cells

pytestmark = pytest.mark.usefixtures("needs_gpu")


def fault(value=None):
    """Returns before the kernel has failed, as every launch does."""
    cupy = pool.spmd.xp
    cupy.ElementwiseKernel("", "int8 y", "y = *(volatile char *)8")(cupy.empty(1, "i1"))
    return value


def test_a_block_gets_its_kernels_error_and_repair_replaces_the_worker(shared_pool):
    p = shared_pool(2)
    cells = Cells(p)
    cells["fault"] = fault
    with pytest.raises(pool.SpmdError, match=r"(?s)Worker 1 .*ILLEGAL_ADDRESS.*%pool repair"):
        cells("kept = [spmd.rank]\nif spmd.rank == 1:\n    fault()")
    assert p.state == "degraded"
    assert "its GPU has failed (CUDA_ERROR_ILLEGAL_ADDRESS)" in repr(p)
    assert cells.values("kept") == [[0], [1]]
    with pytest.raises(pool.SpmdError, match=r"(?s)Worker 1 .*raised CUDA.*%pool repair"):
        cells("spmd.xp.ones(1).get()")
    assert p.repair() == [1]
    assert (p.state, cells["kept"][0], p.ones(4).sum().compute()) == ("open", [0], 4)


@pytest.mark.parametrize(
    "run",
    [
        lambda p: p.submit(fault).result(),
        lambda p: p.map(fault, [1]),
        lambda p: p.map(fault, [1], errors="return"),
        lambda p: p.ones(2).blocks[0].map_blocks(fault, meta=np.empty(0)).compute(),
    ],
    ids=["future", "loop", "loop that returns errors", "dask"],
)
def test_so_does_a_task(shared_pool, run):
    p = shared_pool(2)
    with pytest.raises((pool.PoolError, RuntimeError)) as caught:
        run(p)
    assert "%pool repair" in "".join([str(caught.value), *getattr(caught.value, "__notes__", ())])
    assert len(p.repair()) == 1
    assert p.ones(4).sum().compute() == 4


def test_blocks_and_tasks_do_not_start_cuda(no_pool):
    p = pool.open("local", 1, seed=1)
    p.spmd(lambda: pool.spmd.xp.__name__)
    p.map(abs, range(3))
    assert p.ones(4, device="cpu").sum().compute() == 4
    assert p.spmd(context.active_devices) == [[]]


@stand_in_only
def test_an_error_holds_no_array(no_pool, kernel, tmp_path):
    (tmp_path / "small").write_text("gpu memory=64\n")
    kernel.run("%pool open 1 --env FAKEGPU_MACHINE=" + str(tmp_path / "small"))
    kernel.run("p = pool.current(); most = 56 * 2**17; a = p.zeros(most)")
    kernel.run("%%spmd\nspmd.local_part(a)[0] = 1")  # its checksum needs no room
    for mistake in [
        "%%spmd\nb = spmd.local_part(a) + 1",
        "p.spmd(lambda x: pool.spmd.local_part(x) + 1, a)",
        "(a + 1).sum().compute()",
        "p.distribute(a)",
    ]:
        assert "MemoryError" in kernel.attempt(mistake).traceback
        kernel.run("del a")
        kernel.run("a = p.zeros(most)")
    kernel.run("del a; a = p.zeros(most)")
    kernel.run("del a")
    kernel.run("%%spmd\nb = spmd.xp.zeros(most)")


def test_pieces_leave_no_copy_in_pinned_memory(no_pool):
    p = pool.open("local", 1)
    values = np.arange(2.0**20).reshape(-1, 4)
    assert p.distribute(values).sum().compute() == values.sum()
    assert p.spmd(lambda: pool.spmd.xp.get_default_pinned_memory_pool().n_free_blocks()) == [0]


@pytest.mark.parametrize("make", ["ones((3, 4), 'c16')", "ones((3, 4), 'i1').T", "ones(9)[::2]"])
def test_a_write_is_found_in_any_piece(gpu_cells, make):
    gpu_cells(f"own = spmd.xp.{make}", workers=1)
    x = gpu_cells["own"].to_dask()
    name = x.name
    gpu_cells("pass")
    assert x.name == name
    gpu_cells("(own.imag if own.itemsize > 8 else own)[-1] = 5", workers=1)
    assert x.name != name


def test_a_failed_gpu_loses_its_pieces_and_nothing_else(shared_pool):
    p = shared_pool(2)
    cells = Cells(p)
    x, y = p.distribute(np.arange(9.0), sizes=[8, 1]), p.zeros(4, device="cpu")
    cells.namespace |= {"fault": fault, "x": x, "y": y}
    kept = (y + 1).persist()
    assert kept.sum().compute() == 4
    with pytest.raises(pool.SpmdError, match="A kernel failed"):
        cells("part = spmd.local_part(x); spmd.local_part(y)[:] = 100; spmd.rank and fault()")
    with pytest.raises(pool.WorkerLostError, match=r"GPU of worker 1 failed\. Run %pool repair"):
        x.compute()
    assert (y + 1).sum().compute() == 404
    assert cells.values("spmd.rank") == [0, 1]
    assert p.repair() == [1]
