"""Real PyTorch and gloo, on the CPU. tests/testbed/prepare-torch.sh installs them."""

import os
import warnings
from pathlib import Path

import numpy as np
import psutil
import pytest

import pool
from tests.support import Cells

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(300)]

LIBRARY = Path(__file__).parents[2] / ".venv-torch" / "lib"
TRAINING = """
    import torch, torch.distributed as dist
    from torch.nn.parallel import DistributedDataParallel

    def train(wrap, part):
        torch.manual_seed(0)
        x, y = torch.randn(60, 5).double(), torch.randn(60, 1).double()
        layers = torch.nn.Linear(5, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1)
        model = wrap(torch.nn.Sequential(*layers).double())
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(20):
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(model(x[part]), y[part]).backward()
            optimizer.step()
        return torch.cat([p.detach().ravel() for p in model.parameters()]).tolist()

    def count(group=None):
        one = torch.ones(1)
        dist.all_reduce(one, group=group)
        return int(one)
"""


@pytest.fixture(scope="module")
def torch_pool():
    if (last := pool.current(closed=True)) is not None:
        last.close()
    with pool.open("local", 3, env={"PYTHONPATH": str(LIBRARY)}) as opened:
        cells = Cells(opened)
        cells(TRAINING)
        yield cells


@pytest.fixture
def cells(torch_pool):
    torch_pool("dist.init_process_group()")
    return torch_pool


def test_data_parallel_training_gives_the_serial_result(cells):
    share = "slice(spmd.rank, None, spmd.size)"
    serial = cells.values("train(lambda model: model, slice(None))", workers=1)[0]
    for weights in cells.values(f"train(DistributedDataParallel, {share})"):
        np.testing.assert_allclose(weights, serial, rtol=1e-10)
    assert "Waits inside torch.distributed" in repr(cells.pool.timeline())
    alone = cells.values(f"train(lambda model: model, {share})")[0]
    assert not np.allclose(alone, serial)


def test_plus_counts_true_values(torch_pool):
    assert torch_pool.values("spmd.plus(torch.arange(3) < spmd.rank).tolist()") == [[2, 1, 0]] * 3


def test_the_cell_runs_again_and_on_a_subset(cells):
    again = "dist.init_process_group('gloo') or (dist.get_rank(), count())"
    cells("kept = DistributedDataParallel(torch.nn.Linear(1, 1))")
    assert cells.values(again) == [(0, 3), (1, 3), (2, 3)]
    assert cells.values(again, ranks="1-2") == [(0, 2), (1, 2)]
    with pytest.raises(RuntimeError, match="Worker 0 raised"):
        cells("count()", workers=1)
    assert cells.values(f"dist.destroy_process_group() or {again}") == [(0, 3), (1, 3), (2, 3)]


def test_a_local_pool_listens_on_loopback_only(cells):
    for pid in cells.values("__import__('os').getpid()"):
        listening = [c for c in psutil.Process(pid).net_connections() if c.status == "LISTEN"]
        assert len(listening) >= 2
        assert all(connection.laddr.ip.startswith("127.") for connection in listening)


def test_a_taken_port_and_a_tutorials_own_set_up(cells):
    cells("""
        import os, socket
        if spmd.rank == 2:
            squatter = socket.create_server(("127.0.0.1", int(os.environ["MASTER_PORT"])))
        dist.init_process_group()
    """)
    assert cells.values("count()") == [3] * 3
    for _ in range(2):
        cells("""
            os.environ.update(MASTER_ADDR="localhost", MASTER_PORT="29500")
            dist.init_process_group("gloo", rank=spmd.rank, world_size=spmd.size)
            kept = DistributedDataParallel(torch.nn.Linear(1, 1))
        """)
        assert cells.values("count(), os.environ['MASTER_PORT']") == [(3, "29500")] * 3
    cells("del os.environ['MASTER_ADDR'], os.environ['MASTER_PORT']")


def test_a_rank_that_never_initialises_is_a_deadlock(cells):
    with pytest.raises(pool.DeadlockError, match="init_process_group"):
        cells("if spmd.rank: dist.init_process_group()")


@pytest.mark.parametrize(
    "wait",
    [
        "count()",
        "count(others)",
        "dist.recv(torch.ones(1), 1)",
        "dist.new_group()",
        "model(torch.ones(1)).sum().backward()",
    ],
)
def test_one_ranks_error_frees_those_that_wait_in_gloo(cells, wait):
    cells("others, model = dist.new_group(), DistributedDataParallel(torch.nn.Linear(1, 1))")
    with pytest.raises(ZeroDivisionError) as caught:
        cells(f"1 / (spmd.rank - 1)\n{wait}")
    assert list(caught.value.errors) == [1]
    assert cells.pool.repair() == []
    with pytest.warns(pool.PoolWarning, match="Workers 0-2 left PyTorch's process group"):
        assert cells.values("dist.is_initialized()") == [False] * 3
    assert cells.values("dist.init_process_group() or count()") == [3] * 3


def test_an_interrupt_frees_ranks_that_all_wait_for_each_other(cells):
    cells["notebook"] = os.getpid()
    with pytest.raises(KeyboardInterrupt):
        cells("""
            import os, signal, threading
            spmd.barrier()
            if spmd.rank == 0:
                threading.Timer(0.2, os.kill, (notebook, signal.SIGINT)).start()
            dist.recv(torch.ones(1), (spmd.rank + 1) % spmd.size)
        """)
    assert cells.pool.repair() == []
    with warnings.catch_warnings(action="error"):
        assert cells.values("dist.init_process_group() or count()") == [3] * 3


def test_an_error_that_stops_nobody_keeps_the_group(cells):
    with pytest.raises(ZeroDivisionError):
        cells("""
            import time
            count()
            if spmd.rank == 0:
                time.sleep(0.5)
                1 / 0
        """)
    assert cells.values("count()") == [3] * 3


def test_tensors_travel_outside_the_pickle_and_keep_their_ways(cells):
    cells(
        """
        from pool._serialization.pickling import pack, unpack
        whole = torch.arange(100_000.0).to(torch.bfloat16)
        payload = pack([whole, whole[5:9], torch.nn.Linear(2, 2), torch.zeros(0)], None)
        copy, view, layer, empty = unpack(payload)
        same = torch.equal(copy, whole) and layer.weight.requires_grad and not len(empty)
        view += 1
        facts = same, len(payload[0]) < 5000, float(view[0]), float(whole[5])
        copy.resize_(200_000), whole.resize_(200_000)
        del payload
    """,
        workers=1,
    )
    assert cells["facts"][0] == (True, True, 6, 5)


def test_tasks_draw_their_own_numbers_whatever_a_block_has_seeded(cells):
    expected = cells.values("torch.manual_seed(0) and torch.rand(1).item()")
    cells("torch.manual_seed(0);")
    cells.here("def draw(_): return torch.rand(1).item()")
    assert len(set(cells.pool.map(cells["draw"], range(12)))) == 12
    seeded = [cells.pool.map(cells["draw"], range(12), seed=1, workers=n) for n in (1, 3)]
    assert seeded[0] == seeded[1]
    assert cells.values("torch.rand(1).item()") == expected
