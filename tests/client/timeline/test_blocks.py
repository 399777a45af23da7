"""Timelines of real blocks. Load only makes sleeps longer, so most bounds are lower ones."""

import os
import pickle
import re

import numpy as np
import pytest

import pool
from pool import spmd
from tests.support import until


def column(timeline, name):
    return [worker[name] for worker in timeline.workers]


def test_a_straggler_is_named_and_the_others_wait_for_it(p, cells):
    cells("import time")
    cells("if spmd.rank == 2: time.sleep(1)\nspmd.barrier()")
    timeline = p.timeline()
    assert timeline.stragglers[0] == 2  # on a loaded machine, others may follow
    for worker in timeline.workers:
        most = max(("loading", "compute", "communication", "waiting"), key=worker.get)
        assert most == ("compute" if worker["worker"] == 2 else "waiting")
    assert timeline.seconds >= timeline.workers[2]["compute"] >= 1
    text = repr(timeline)
    assert re.search(
        r"(Worker 2 is the straggler: it|worker 2) computed for 1.*\nIt had a CPU", text
    )
    assert re.search(r" 2  \|.*#{8}.*straggler\n +3  \|.*\.{8}", text)


def test_bytes_are_counted_for_the_workers_of_a_subset(p, cells):
    cells["data"] = np.ones(1_000_000, np.uint8)
    cells("spmd.send(data, [1, 2]) if spmd.rank == 0 else spmd.receive()\npass", ranks="1-3")
    timeline = p.timeline()
    assert column(timeline, "worker") == [1, 2, 3]
    assert column(timeline, "bytes_sent") == pytest.approx([2e6, 0, 0], abs=1000)
    assert column(timeline, "bytes_received") == pytest.approx([0, 1e6, 1e6], abs=1000)
    assert column(timeline, "bytes_loaded") == pytest.approx([1e6] * 3, abs=1000)
    assert "2 MB" in repr(timeline)


@pytest.mark.parametrize(
    "call",
    [
        *("spmd.broadcast(x)", "spmd.plus(x)", "spmd.reduce(np.maximum, x)", "spmd.cat(x)"),
        *("spmd.gather(x)", "spmd.scatter([x] * 4)", "spmd.all_to_all([x] * 4)"),
    ],
)
def test_what_a_collective_sends_is_received(p, cells, call):
    cells(f"import numpy as np; x = np.ones(200_000); _ = {call}")
    timeline = p.timeline()
    assert sum(column(timeline, "bytes_sent")) == sum(column(timeline, "bytes_received")) > 4.8e6
    assert min(column(timeline, "communication")) > 0


def test_the_pools_own_blocks_leave_it_alone(p):
    def ramp():
        return np.arange(1000) + spmd.rank

    x = p.spmd(ramp)
    before = repr(p.timeline())
    assert before.startswith("Timeline of ramp(): ")
    x[0] = x.gather()[1]
    assert p.map(abs, [-1]) == [1]
    assert repr(p.timeline()) == before == repr(pickle.loads(pickle.dumps(p.timeline())))


def test_a_failed_block_has_one(p, cells):
    with pytest.raises(ZeroDivisionError):
        cells("1 / spmd.rank\nspmd.barrier()")
    assert column(p.timeline(), "outcome") == ["failed", "stopped", "stopped", "stopped"]
    assert "Worker 0 failed.\nWorkers 1-3 were stopped." in repr(p.timeline())


def test_a_worker_left_behind_is_named_and_later_filled_in(p, cells, tmp_path):
    cells["notebook"], cells["gate"] = os.getpid(), tmp_path / "gate"
    with pytest.raises(KeyboardInterrupt):
        cells("""
            import os, signal, time
            if spmd.rank == 1:
                signal.signal(signal.SIGINT, signal.SIG_IGN)
                os.kill(notebook, signal.SIGINT)
                while not gate.exists():
                    time.sleep(0.01)
        """)
    assert p.timeline().workers[1]["compute"] is None
    assert "\nWorker 1 is still running." in repr(p.timeline())
    cells["gate"].touch()
    until(lambda: p.timeline().workers[1]["compute"], "the late answer")
    assert p.timeline().stragglers[0] == 1


def test_a_worker_that_is_busy_with_something_else_starts_late(p, tmp_path):
    p.spmd(int)
    call = p.client[3].apply_async(
        exec, f"open({str(tmp_path / 'began')!r}, 'w'); import time; time.sleep(1.5)"
    )
    until((tmp_path / "began").exists, "the call to begin")
    p.spmd(int)
    call.get()
    assert re.search(
        r"(Worker 3 is the straggler: it|worker 3) started .* late", repr(p.timeline())
    )


def test_a_lost_worker_and_no_block(no_pool):
    with pool.open("local", 1) as p:
        with pytest.raises(pool.PoolError, match="Run a %%spmd cell"):
            p.timeline()
        with pytest.raises(pool.WorkerLostError):
            p.spmd(os._exit, 1)
        assert "Worker 0 was lost" in repr(p.timeline())
    assert column(p.timeline(), "outcome") == ["lost"]
