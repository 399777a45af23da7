"""How soon faults are reported is measured by `python -m benchmarks faults`."""

import os
import signal
import threading

import psutil
import pytest

import pool
from tests.api import faults
from tests.support import Cells, descendants, is_running, lent_segments, until

LONG_C_CALL = "hashlib.pbkdf2_hmac('sha256', b'', b'', 2_000_000_000)"


@pytest.mark.parametrize("activity", faults.ACTIVITIES)
@pytest.mark.parametrize("fault", faults.OUTCOMES)
def test_a_fault_ends_the_block_and_the_pool_goes_on(cells, tmp_path, fault, activity):
    kind, message = faults.OUTCOMES[fault]
    cells["flag"] = flag = tmp_path / "flag"
    cells("import os\ndata, pid = [spmd.rank], os.getpid()")
    victim, processes = psutil.Process(cells["pid"][1]), len(descendants())

    with faults.interrupting_when(flag.exists), pytest.raises(kind, match=message):
        cells(faults.source(fault, activity))

    if kind is pool.WorkerLostError:
        assert cells.pool.state == "degraded"
        with pytest.raises(pool.WorkerLostError, match="%pool repair"):
            cells("1")
        assert cells.values("data", ranks="0,2-3") == [[0], [2], [3]]
        assert cells.pool.repair() == [1]
        until(lambda: not is_running(victim), "the old worker to go")
        with pytest.raises(pool.WorkerLostError, match="`data` was lost with worker 1"):
            cells["data"][1]
        cells["data"][1] = [1]
    assert cells.values("spmd.plus(data)") == [[0, 1, 2, 3]] * 4
    assert cells.pool.state == "open"
    until(lambda: len(descendants()) == processes, "no process to be left over")
    assert not any(map(lent_segments, descendants()))


def test_a_worker_in_compiled_code_is_shown_named_and_replaced(cells, capsys):
    cells("import hashlib\nkept = spmd.rank")
    stacks = []

    def is_inside():
        stacks.append(cells.pool.stacks())
        return "pbkdf2_hmac" in stacks[-1] and "[0-1,3] idle" in stacks[-1]

    with faults.interrupting_when(is_inside), pytest.raises(KeyboardInterrupt):
        cells(f"if spmd.rank == 2:\n    {LONG_C_CALL}")
    assert "[2] running\n  line 2 of spmd cell" in stacks[-1]
    assert "Worker 2 has not stopped" in capsys.readouterr().err
    with pytest.raises(pool.WorkerLostError, match=r"Nothing was run. Worker 2.*%pool repair"):
        cells("1")
    assert cells.pool.repair() == [2]
    assert cells.values("kept", ranks="0,1,3") == [0, 1, 3]
    assert cells.values("spmd.plus(1)") == [4] * 4


def test_a_worker_that_stops_late_needs_no_repair(cells, tmp_path):
    cells["release"] = tmp_path / "release"
    cells["x"] = "the notebook's"
    cells("step = 0")
    with pytest.raises(pool.SpmdError, match="Worker 1 has not stopped"):
        cells("""
            import signal, time
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            spmd.barrier()
            assert spmd.rank == 1
            while not release.exists(): time.sleep(0.01)
            import json
            x, step, rebound = x + ' no more', step + 1, 'late'
        """)
    cells["rebound"] = "since"
    cells["release"].touch()
    until(lambda: cells.pool.state == "open", "the worker to finish")
    assert cells.values("x.endswith('more'), rebound") == [
        (rank == 1, "since") for rank in range(4)
    ]
    assert cells["step"] == [0, 1, 0, 0]
    assert cells.values("json.dumps(step)", ranks=[1]) == ["1"]


def test_an_interrupt_that_lands_in_a_finalizer_is_not_lost(cells, capsys):
    with pytest.raises(ZeroDivisionError) as caught:
        cells("""
            import time
            class Slow:
                def __del__(self):
                    spmd.barrier()
                    time.sleep(100)
            Slow() if spmd.rank else spmd.barrier()
            1 / spmd.rank
            while True: time.sleep(0.01)
        """)
    assert "not stopped" not in str(caught.value)
    assert "Exception ignored" not in capsys.readouterr().err


def test_a_replacement_repeats_imports_and_never_runs_other_code(cells):
    cells.here("def score(): return 'the notebook'")
    cells("import os.path as paths, os\nfrom math import *\ndef score(): return 'a cell'")
    with pytest.raises(pool.WorkerLostError):
        cells("os._exit(3)", ranks=[1])
    cells.pool.repair()
    assert cells.values("paths.basename('a/b'), floor(pi)") == [("b", 3)] * 4
    with pytest.raises(pool.WorkerLostError, match=r"`score` was defined in a %%spmd cell.*again"):
        cells("score()")


def test_a_stopped_worker_that_continues_is_well_again(cells):
    cells("import os\npid = os.getpid()")
    os.kill(cells["pid"][0], signal.SIGSTOP)
    until(lambda: cells.pool.state == "degraded", "the stop to be noticed")
    os.kill(cells["pid"][0], signal.SIGCONT)
    until(lambda: cells.pool.state == "open", "the worker to be back")
    assert cells.values("pid") == cells["pid"].gather()


def test_restart_gives_fresh_workers_that_get_the_notebooks_variables_again(cells):
    cells["items"] = []
    cells("items.append(1); made = [1]")
    cells.pool.restart()
    assert cells.values("items") == [[]] * 4
    with pytest.raises(NameError, match="has been replaced"):
        cells("made")


def test_blocks_from_several_threads_take_turns(p):
    results = {}

    def work(n):
        results[n] = p.spmd(lambda: pool.spmd.plus(n)).gather()

    threads = [threading.Thread(target=work, args=(n,)) for n in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {n: [4 * n] * 4 for n in range(6)}


@pytest.mark.parametrize(
    ("victim", "message"), [("head", "head .* is gone"), ("supervisor", "SIGKILL|died")]
)
def test_losing_the_machinery_is_reported_and_leaves_nothing(no_pool, victim, message):
    cells = Cells(p := pool.open("local", 2))
    started = descendants()
    cells["pid"] = int(p.job.id) if victim == "supervisor" else psutil.Process(int(p.job.id)).ppid()
    with pytest.raises(pool.WorkerLostError, match=message):
        cells("import os, time\nspmd.rank or os.kill(pid, 9)\ntime.sleep(100)")
    until(lambda: not any(map(is_running, started)), "the pool's processes to end")
    assert pool.current() is None
    # The next cell must not quietly run on a new local pool.
    with pytest.raises(pool.WorkerLostError, match="%pool open local 2"):
        pool.current(create=True)
