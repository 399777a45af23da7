"""What comes out of a cell."""

import concurrent.futures
import pickle

import numpy as np
import psutil
import pytest

import pool
from tests.support import lent_segments, until


def test_every_kind_of_assignment_makes_a_composite(cells):
    cells.here("""
        import os
        table, total, calls = {}, 10, 0
        def count():
            global calls
            calls += 1
    """)
    cells("""
        table['r'] = spmd.rank
        total += spmd.rank
        first, *rest = range(3)
        count()
        os.environ['POOL_TEST'] = 'set'
    """)
    assert cells["table"] == [{"r": rank} for rank in range(4)]
    assert cells["total"] == [10, 11, 12, 13]
    assert cells["rest"][-1] == [1, 2]
    assert cells["calls"] == [1] * 4
    assert not isinstance(cells["os"], pool.Composite)


def test_reading_and_writing_entries(cells):
    cells("import numpy\nx = numpy.full(100_000, spmd.rank)")
    x = cells["x"]
    assert [entry[0] for entry in x[1:3]] == [1, 2]
    fetched = x[2]
    fetched[:] = -1
    assert x[2].min() == 2
    x[np.int64(1)] = "replaced"
    assert cells.values("x if spmd.rank == 1 else x[0]") == [0, "replaced", 2, 3]
    with pytest.raises(IndexError, match="no rank 4"):
        x[4]
    with pytest.raises(TypeError, match=r"x\[rank\]\[\.\.\.\]"):
        x[0, 1]


def test_display_describes_entries_without_fetching_them(cells):
    cells("""
        import numpy as np, threading
        x = [np.ones((2, 3), 'f4'), threading.Lock(), '<b>', [1, 2]][spmd.rank]
    """)
    assert "(2, 3) float32" in repr(cells["x"])
    assert "lock" in repr(cells["x"])
    assert "&lt;b&gt;" in cells["x"]._repr_html_()
    with pytest.raises(pool.TransferError, match=r"Worker 1 failed sending.*cannot pickle"):
        cells["x"][1]


def test_an_alias_keeps_its_values(cells):
    cells("x = [spmd.rank]")
    cells.here("old = x")
    cells("x = ['new']")
    assert cells["old"] == [[0], [1], [2], [3]]
    assert cells.values("old + x") == [[rank, "new"] for rank in range(4)]


def test_workers_free_a_value_with_its_last_reference(cells, tmp_path):
    cells["folder"] = tmp_path
    cells("""
        import weakref, numpy
        x = numpy.ones(3)
        weakref.finalize(x, (folder / str(spmd.rank)).touch);
    """)
    cells.here("alias = x; del x")
    assert cells.values("alias.sum()") == [3] * 4
    assert not list(tmp_path.iterdir())
    cells.here("del alias")
    until(lambda: len(list(tmp_path.iterdir())) == 4, "the workers to free the array")


def test_a_last_expression_is_not_cached(cells, tmp_path):
    cells["folder"] = tmp_path
    cells("""
        import weakref, numpy
        def make():
            value = numpy.ones(3)
            weakref.finalize(value, (folder / str(spmd.rank)).touch)
            return value
        make()
    """)
    assert len(list(tmp_path.iterdir())) == 4


def test_subsets(cells):
    cells("n = spmd.rank * 10")
    cells("n += 1; here = spmd.rank", ranks="1,3")
    assert cells["n"] == [0, 11, 20, 31]
    assert (cells["here"].gather(), cells["here"].ranks) == ([0, 1], [1, 3])
    with pytest.raises(NameError, match=r"no entry on workers 0,2"):
        cells("here")
    cells("n = spmd.size", workers=2)
    assert cells["n"] == [2, 2]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"workers": 0}, "1 or more"),
        ({"ranks": "0,4"}, "no worker 4"),
        ({"ranks": "2-1"}, "not a list of ranks"),
        ({"ranks": "a"}, "not a list of ranks"),
        ({"workers": 3, "ranks": "0"}, "not both"),
    ],
)
def test_wrong_subsets(cells, where, message):
    with pytest.raises(pool.ConfigError, match=message):
        cells("1", **where)


def test_a_name_that_no_worker_assigned_shows_no_data(cells):
    cells("if spmd.size > 9: h = 1")
    assert "no data" in repr(cells["h"])
    cells("h = 1")
    cells("del h")
    assert "h" not in cells


def test_a_failed_cell_keeps_what_it_assigned_and_what_was_there(cells):
    cells("kept = spmd.rank")
    cells["plain"] = 5
    with pytest.raises(pool.SpmdError):
        cells("early = 1; spmd.barrier(); 1 / 0; kept = plain = late = 2")
    assert (cells["early"], cells["kept"], cells["plain"]) == ([1] * 4, [0, 1, 2, 3], 5)
    assert "late" not in cells


@pytest.mark.parametrize("use", [bool, float, lambda x: x == 1, lambda x: x + 1, pickle.dumps])
def test_a_composite_does_not_pass_for_its_value(cells, use):
    cells("x = 1")
    with pytest.raises(TypeError, match=r"x\[rank\] or x.gather\(\)"):
        use(cells["x"])


def test_reads_leave_no_shared_memory_or_descriptors(cells):
    cells("import numpy, os\nx = numpy.ones(100_000); pid = os.getpid()")
    processes = [psutil.Process(), *map(psutil.Process, cells["pid"])]
    cells["x"].gather()
    cells["big"] = np.zeros(100_000)
    cells("spmd.plus(big); spmd.send(big, 0, 1); spmd.rank or [spmd.receive() for _ in range(4)];")
    until(lambda: not any(map(lent_segments, processes)), "segments to be returned")


@pytest.mark.parametrize("change", ["data['b'] = 2", "data = {**data, 'b': 2}"])
def test_a_cell_that_fails_on_one_rank_can_be_run_again(cells, change):
    cells["data"] = {"a": 1}
    with pytest.raises(ZeroDivisionError):
        cells(f"spmd.barrier()\n1 / (spmd.rank - 1)\n{change}")
    cells(change)
    assert cells["data"] == [{"a": 1, "b": 2}] * 4


def test_the_display_shows_numpys_numbers_plainly(cells):
    cells("import numpy as np\nloss = np.float32(0.1)\nword = '0.1'")
    assert repr(cells["loss"]).split()[-2:] == ["float32", "0.1"]
    assert repr(cells["word"]).split()[-2:] == ["str", "'0.1'"]


def test_an_entry_is_read_while_a_cell_runs_on_other_ranks(cells, tmp_path):
    cells("entry = list(range(spmd.rank + 1))")
    began, gate = tmp_path / "began", tmp_path / "gate"

    def wait():
        began.touch()
        return until(gate.exists, "the gate")

    with concurrent.futures.ThreadPoolExecutor() as threads:
        running = threads.submit(cells.pool.spmd, wait, ranks=[0])
        until(began.exists, "the block to begin")
        assert cells["entry"][2] == [0, 1, 2] and not running.done()
        gate.touch()
        assert running.result() == [True]
