"""`p.constant`, and what tasks see of the things that blocks have defined."""

import functools
import os
import signal
import threading

import numpy as np
import pytest

import pool
from tests.support import Cells, until


def test_a_function_is_called_once_on_each_worker(cells, p, tmp_path):
    def build():
        with open(tmp_path / "built", "a") as log:
            print(os.getpid(), file=log)
        return threading.Lock(), os.getpid()

    cells["own"] = own = p.constant(build)
    assert not (tmp_path / "built").exists()
    assert all(p.map(lambda _: own.value[1] == os.getpid(), range(100)))
    assert p.submit(lambda c: c.value[1] == os.getpid(), own).result()
    cells["out"] = []
    p.parfor("for i in range(9): out.append(own.value[1])", cells.namespace)
    pids = cells.values("own.value[1]")
    assert pids == p.spmd(os.getpid).gather() and set(cells["out"]) <= set(pids)
    assert p.dask().submit(lambda: own.value[1] == os.getpid()).result()
    assert sorted(map(int, (tmp_path / "built").read_text().split())) == sorted(pids)
    assert own.value[1] == os.getpid() and own.value is own.value


def test_the_function_sees_variables_as_they_were(cells, p):
    cells.here("size = 3\ndef build(): return [0] * size")
    own = p.constant(cells["build"])
    cells["size"] = 5
    assert p.map(lambda _: len(own.value), range(8)) == [3] * 8


def test_methods_of_the_value_see_the_tasks_variables(cells, p):
    cells["p"] = p
    cells.here("class Model:\n def __call__(self, x): return x * rate\nrate = 2")
    cells.here("own = p.constant(lambda: Model())")
    for rate in (2, 7):
        cells["rate"] = rate
        cells.here("got = p.map(lambda x: own.value(x), [1] * 8)")
        assert cells["got"] == cells.values("own.value(1)") * 2 == [rate] * 8


def test_building_does_not_disturb_a_seeded_loop(p):
    own = p.constant(lambda: np.random.rand())
    plain = p.map(lambda _: np.random.rand(), range(8), seed=1)
    assert p.map(lambda _: own.value * 0 + np.random.rand(), range(8), seed=1) == plain


def test_a_failed_build_is_tried_again(p, tmp_path):
    own = p.constant((tmp_path / "weights").read_text)
    assert isinstance(p.submit(lambda: own.value).exception(), FileNotFoundError)
    (tmp_path / "weights").write_text("ready")
    assert p.map(lambda _: own.value, range(8)) == ["ready"] * 8


def test_workers_free_the_value_with_the_constant(p, tmp_path):
    class Noted:
        def __del__(self):
            (tmp_path / "freed").touch()

    future = p.submit(lambda own: own.value and None, p.constant(lambda: Noted()))
    assert future.result() is None
    until((tmp_path / "freed").exists, "the value to be freed")


def test_a_composites_tasks_run_where_its_entries_are(cells, p):
    cells("import threading; model = threading.Lock(), spmd.rank + 10", ranks=[1, 3])
    own = p.constant(cells["model"])
    cells("model = None")
    assert set(p.map(lambda _: own.value[1], range(200))) <= {10, 11}
    assert {p.submit(lambda: own.value[1]).result() for _ in range(5)} <= {10, 11}
    assert set(p.map(lambda item: item.value[1], [own] * 20)) <= {10, 11}
    assert p.spmd(lambda: own.value[1], ranks=[1, 3]).gather() == [10, 11]
    with pytest.raises(pool.MissingEntryError, match="no entry on worker 0"):
        p.spmd(lambda: own.value, ranks=[0])
    with pytest.raises(pool.PoolError, match=r"model\[rank\]"):
        _ = own.value


def test_after_a_loss(no_pool):
    with pool.open("local", 2) as p:
        cells = Cells(p)
        cells("import os, math; pid = os.getpid()\ndef twice(x): return 2 * x", ranks=[1])
        entries, built = p.constant(cells["pid"]), p.constant(os.getpid)
        os.kill(cells["pid"][0], signal.SIGKILL)
        until(lambda: p.state == "degraded", "the loss")
        p.repair()
        assert p.spmd(lambda: built.value) == p.spmd(os.getpid)
        with pytest.raises(pool.WorkerLostError, match=r"`pid`.*Run that cell again"):
            p.submit(lambda: entries.value)
        with pytest.raises(pool.WorkerLostError, match=r"`twice`.*Run that cell again"):
            p.parfor("for i in range(2): twice(i)", cells.namespace)
        cells["out"] = []
        p.parfor("for i in range(3): out.append(math.isqrt(i))", cells.namespace)
        assert cells["out"] == [0, 1, 1]
    with pool.open("local", 1) as p, pytest.raises(pool.PoolClosedError, match="closed"):
        p.submit(lambda: entries.value)


@pytest.mark.parametrize(
    "source", [3, dict, np.poly1d([1, 2]), lambda size: size, functools.partial(np.poly1d([1]), 2)]
)
def test_anything_else_is_refused(p, source):
    with pytest.raises(pool.ConfigError, match=r"p\.constant\(lambda"):
        p.constant(source)


def test_a_bare_composite_is_named_with_the_way_out(cells, p):
    cells("model = 1")
    cells.here("def use(x): return model")
    with pytest.raises(pool.TransferError, match=r"`model` .* p\.constant\(model\)"):
        p.map(cells["use"], [1])


def test_tasks_see_what_blocks_have_defined(cells, p):
    cells.here("scale = 2")
    cells("""
        import threading, statistics as stats
        lock, offset = threading.Lock(), 100
        class Box:
            def __init__(self, x): self.x = x
        def shift(x):
            with lock:
                return scale * x + offset
    """)
    cells.here("def use(x): return Box(shift(stats.mean([x]))).x\nout = []")
    assert p.map(cells["use"], range(3)) == [100, 102, 104]
    cells["scale"] = 3
    assert p.submit(cells["use"], 1).result() == 103
    p.parfor("for i in range(3): out.append(shift(i))", cells.namespace)
    assert cells["out"] == [100, 103, 106]
    cells.here("def shift(x): return -x")
    assert p.map(cells["use"], [1]) == [-1]


def test_a_definition_on_some_workers_draws_tasks_there(cells, p):
    cells("import os\ndef where(): return os.getpid()", ranks=[2])
    cells.here("def use(_): return where()")
    assert set(p.map(cells["use"], range(50))) == {p.spmd(os.getpid)[2]}


def test_a_queued_future_gives_a_blocks_function_the_variables_of_its_time(cells, p, tmp_path):
    cells.here("table = [1]")
    cells("def first(): return table[0]")
    cells("table.append('changed in a block')")
    cells.here("def use(): return first()")
    gate = tmp_path / "gate"
    blockers = [p.submit(lambda: until(gate.exists, "the gate")) for _ in range(4)]
    queued = p.submit(cells["use"])
    cells["table"][0] = 2
    later = p.submit(cells["use"])
    cells["table"][0] = 1
    gate.touch()
    assert (queued.result(), later.result()) == (1, 2) and all(b.result() for b in blockers)
    assert cells.values("len(table)") == [2] * 4
