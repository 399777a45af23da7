"""Collectives of CuPy arrays in a pool that was opened with `nccl`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pool
from pool import spmd
from pool._gpu import moving
from pool._serialization import pickling
from tests.support import Cells

CALLS = [
    "spmd.plus(x)",
    "spmd.plus(x, root=1)",
    "spmd.plus(x * 1j)",
    "spmd.plus(x > 9)",
    "spmd.plus(x.sum())",
    "spmd.broadcast(x.T if spmd.rank else None, root=1)",
    "spmd.cat(x[: 40 * spmd.rank])",
    "spmd.cat(x[:, ::2], axis=1, root=0)",
    "spmd.all_to_all([x[spmd.rank :], x.astype('i2')])[0]",
    "spmd.all_to_all([x[:0], x.T])[1]",
]
NOT_FOR_NCCL = [
    "spmd.plus(x.astype('i2'))",
    "spmd.plus(x[0] if spmd.rank else x)",
    "spmd.plus(x if spmd.rank else 1)",
    "spmd.cat(x if spmd.rank else [])",
    "spmd.broadcast('text')",
]
MAKE = "x = spmd.xp.arange(6000.0).reshape(60, 100) + spmd.rank"


@pytest.fixture
def cells(needs_two_gpus, shared_pool):
    made = Cells(shared_pool(2, nccl=True))
    made["np"] = np
    yield made
    made.clear()


@pytest.mark.parametrize("call", CALLS + NOT_FOR_NCCL)
def test_results_are_those_of_numpy_arrays(cells, call):
    cells(MAKE.replace("spmd.xp", "np"))
    expected = cells.values(call)
    cells(MAKE)
    for found, wanted in zip(cells.values(call), expected, strict=True):
        assert_array_equal(found, wanted, strict=True)


def sent_by_host(p, work):
    """The bytes of GPU arrays that the workers pickle during `work`.

    The stand-in's own counter will not do: its NCCL and cuBLAS work in host memory.
    """

    def count():
        sizes = []
        pickling.to_host = lambda array: (sizes.append(array.nbytes), moving.to_host(array))[1]
        return sizes

    def stop(sizes):
        pickling.to_host = moving.to_host
        return sum(sizes)

    sizes = p.spmd(count)
    try:
        work()
    finally:
        total = sum(p.spmd(stop, sizes))
    return total


def test_nothing_passes_through_the_host(cells):
    cells(MAKE)
    assert sent_by_host(cells.pool, lambda: cells("\n".join([*CALLS, "pass"]))) == 0
    assert sent_by_host(cells.pool, lambda: cells(f"{NOT_FOR_NCCL[0]}; pass")) > 10_000


def test_numerics_use_it_too(cells):
    p, results = cells.pool, []
    a, b = p.random((40, 40), seed=0), p.ones(40)
    assert (
        sent_by_host(p, lambda: results.extend([pool.linalg.solve(a, b), pool.sort(a, None)])) == 0
    )
    assert_allclose(p.gather(a) @ p.gather(results[0]), 1)
    assert_array_equal(p.gather(results[1]), np.sort(p.gather(a), None))


def test_a_deadlock_is_still_proved_and_an_error_stops_the_others(cells):
    cells(MAKE)
    with pytest.raises(pool.DeadlockError, match="plus"):
        cells("spmd.plus(x) if spmd.rank else spmd.cat(x)")
    with pytest.raises(ZeroDivisionError):
        cells("spmd.plus(x) if spmd.rank else 1 / 0")
    assert cells.values("float(spmd.plus(x)[0, 0])") == [1, 1]


def test_a_rank_that_has_dropped_its_communicator_gets_all_a_new_one(cells):
    cells(MAKE + "\nspmd.plus(x); pass")
    cells("from pool._spmd import nccl\nnccl._drop(*nccl._links)", workers=1)
    assert cells.values("float(spmd.plus(x)[0, 0])") == [1, 1]


def test_the_doctor_names_nccl(cells):
    assert "from GPU to GPU, by NCCL 2." in str(cells.pool.doctor("network"))


def test_ranks_that_share_a_card_use_the_host_and_say_so_once(needs_two_gpus, shared_pool, capsys):
    p = shared_pool(3, nccl=True)
    for _ in range(2):
        assert p.spmd(lambda: float(spmd.plus(spmd.xp.ones(1))[0])).gather() == [3] * 3
    assert "".join(capsys.readouterr()).count("share a GPU") == 1
    assert "share a GPU" in p.doctor("network").to_dict()["gpu_route"]["reason"]


def test_the_doctor_says_when_it_is_off(gpu_pool):
    assert "host memory: the pool was opened without --nccl" in str(gpu_pool.doctor("network"))
