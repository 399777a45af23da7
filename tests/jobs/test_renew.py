"""Going on in the next job. tests/cluster/test_jobs.py does so on real Slurm."""

import contextlib
import os
import random
import threading
import time

import numpy as np
import pytest

import pool
from pool import spmd
from tests.jobs.runs import simulate, uninterrupted
from tests.support import Cells, until

pytestmark = pytest.mark.slow
PREEMPTED = "cancelled to make room for a more urgent job"


def keep_in_use_until(p, condition):
    until(lambda: p.submit(time.sleep, 0.1).result() or condition(), "the next job", 60)


def is_in_job(p, job):
    return f"in Timed job {job}," in repr(p) and "waiting" not in repr(p)


def test_all_that_the_workers_hold_goes_into_the_next_job(queue, tmp_path, capsys):
    (tmp_path / "found_by_path.py").write_text("step = 1\nclass Thing: size = 4")
    p = queue.open(2, time="15s", renew=1, seed=5)
    (cells := Cells(p)).namespace |= {"notes": [], "place": str(tmp_path)}
    cells("""
        import os, sys, threading, xml.dom.minidom
        import numpy as np
        sys.path.append(place)
        os.environ["FROM_A_BLOCK"] = "yes"
        from found_by_path import Thing
        class Point:
            def norm(self): return scale * 2
        scale, point, thing = spmd.rank + 1, Point(), Thing()
        a = np.zeros(3)
        pair = [a]
        notes.append(spmd.rank)
        lock = threading.Lock()
        class Config:
            def __getattr__(self, name): return self.values[name]
        mixed, rng = {"kept": 1, "pickles": Config()}, spmd.rng
        mixed["pickles"].values = {"__reduce_ex__": None}
        mapped = np.memmap(f"{place}/{spmd.rank}", float, "w+", shape=2)
        import found_by_path
        found_by_path.step = 0.5
        first = spmd.rng.random()
    """)
    ramp = p.distribute(np.arange(10.0))
    formula, computed = ramp + 1, (ramp * 2).persist()
    assert computed.sum().compute() == 90
    shared, entry = cells["a"].to_dask(), p.constant(cells["scale"])
    total = shared.sum().persist()
    finished = p.dask().submit(abs, -3)
    assert finished.result() == 3
    built, pids = p.constant(os.getpid), p.spmd(os.getpid).gather()
    assert "1 renewal left" in repr(p) and "timed 1, 1 renewal left" in repr(pool.pools())

    keep_in_use_until(p, lambda: is_in_job(p, 2))
    assert finished.result() == 3
    assert (formula.sum().compute(), computed.sum().compute()) == (55, 90)
    assert p.gather(ramp).tolist() == list(range(10))
    cells("a += 1")
    assert (shared.sum().compute(), total.compute()) == (6, 0)
    found = cells.values(
        "pair[0] is a, point.norm(), isinstance(point, Point), thing.size, notes, "
        "os.environ['FROM_A_BLOCK'], xml.dom.minidom.__name__"
    )
    assert found == [(True, 2 * r + 2, True, 4, [r], "yes", "xml.dom.minidom") for r in (0, 1)]
    assert p.submit(lambda: entry.value).result() in (1, 2)
    assert p.submit(lambda: built.value == os.getpid() not in pids).result()
    with pytest.raises(pool.PoolError, match="`lock` could not go into the next job"):
        cells("lock.locked()")
    cells("mapped[:] = 7; mapped.flush()")
    assert np.fromfile(tmp_path / "1").tolist() == [7, 7]
    assert (
        cells.values("mixed['kept'], rng is spmd.rng, found_by_path.step") == [(1, True, 0.5)] * 2
    )
    assert "RecursionError" in repr(cells["mixed"][0]["pickles"])
    p.save(tmp_path / "saved", {name: cells[name] for name in ("lock", "mixed")})
    drawn = cells.values("first, spmd.rng.random()")
    until(lambda: queue.living() == [2], "the first job to be cancelled")
    assert "no renewal left" in repr(p)
    assert "`lock` could not go into the next job" in p.logs()
    p.close()
    with pool.open("local", 2, seed=5) as plain:
        assert plain.spmd(lambda: (spmd.rng.random(), spmd.rng.random())) == drawn


def test_a_simulation_outlasts_two_jobs_and_is_exact(queue, tmp_path):
    p = queue.open(2, time="10s", renew=5, seed=2)
    found = simulate(p, tmp_path / "long", 160, 0.1)
    assert len(queue.submitted()) >= 3
    p.close()
    assert found == uninterrupted(simulate, tmp_path / "short", 160)


def test_a_loop_and_futures_go_on_through_a_wait_in_the_queue(queue):
    def draw(item, pause):
        time.sleep(pause)
        return spmd.rng.random() + random.random() + big[item]

    def reopen():
        until(lambda: queue.living() == [2], "the first job's end", 60)
        queue.reopen()

    big = np.arange(10.0**5)
    p = queue.open(2, time="10s", renew=3)
    queue.shut()
    threading.Thread(target=reopen).start()
    future = p.submit(lambda: time.sleep(0 if (queue.folder / "2.start").exists() else 60) or 7)
    found = p.map(draw, range(100), [0.1] * 100, seed=1, progress=False)
    assert future.result(30) == 7 and len(queue.submitted()) >= 2
    assert found == p.map(draw, range(100), [0] * 100, seed=1, progress=False)
    assert p.submit(lambda: spmd.time_left).result() is not None


def test_any_other_block_raises_and_the_count_is_kept(queue):
    def train():
        with contextlib.suppress(KeyboardInterrupt):  # as scikit-learn's networks do
            time.sleep(60)

    p = queue.open(1, time="8s", renew=1)
    x = p.spmd(lambda: [1, 2])
    with pytest.raises(pool.WorkerLostError, match="goes on in the next one, so run it again"):
        p.spmd(train)
    assert x[0] == [1, 2]
    with pytest.raises(pool.WorkerLostError, match="job 2 ended: time limit"):
        p.spmd(time.sleep, 60)
    assert queue.submitted() == [1, 2]
    assert not (p._session.record.folder / "carried").exists()


def test_the_variables_outlive_jobs_that_never_start(queue):
    p = queue.open(1, time="10s", renew=2)
    x = p.spmd(lambda: [1, 2])
    queue.shut()
    busy = p.submit(time.sleep, 60)
    until(lambda: queue.living() == [2], "the first job's end", 30)
    busy.cancel()
    queue.end(2, PREEMPTED)
    until(lambda: queue.living() == [3], "another job", 30)
    queue.end(3, "cancelled")
    with pytest.raises(pool.WorkerLostError, match=r"(?s)variables are on disk.*Run %pool repair"):
        p.spmd(print)
    queue.reopen()
    assert p.repair() == [0]
    until(lambda: not (p._session.record.folder / "carried").exists(), "the files to go")
    assert x[0] == [1, 2]


def test_an_idle_pool_is_not_renewed(queue, capsys):
    p = queue.open(1, time="8s", renew=3)
    until(lambda: p.state == "closed", "the time limit", 30)
    assert queue.submitted() == [1]
    assert "The pool is idle, so it will end with the job" in capsys.readouterr().err


def test_close_cancels_the_queued_job(queue):
    p = queue.open(1, time="8s", renew=3)
    queue.shut()
    p.submit(time.sleep, 60)
    until(lambda: 2 in queue.living(), "the next job", 30)
    p.close()
    assert queue.living() == []


def test_a_preempted_simulation_goes_on_from_its_checkpoint(queue, tmp_path, capsys):
    def preempt():
        until((tmp_path / "long" / "checkpoint.json").exists, "a checkpoint", 30)
        queue.end(1, PREEMPTED)

    p = queue.open(2, renew=2, seed=2)
    x = p.spmd(lambda: [1])
    threading.Thread(target=preempt).start()
    found = simulate(p, tmp_path / "long", 30, 0.1, every="0.5s")
    assert queue.living() == [2]
    assert "Workers 0-1 could not take any variables along" in capsys.readouterr().err
    with pytest.raises(pool.WorkerLostError):
        x[0]
    queue.end(2, "cancelled")  # by its user, who wants no other
    until(lambda: p.state == "closed", "the end", 30)
    assert queue.submitted() == [1, 2]
    assert found == uninterrupted(simulate, tmp_path / "short", 30)


def test_a_refused_job_is_reported_and_the_pool_runs_to_its_limit(queue, capsys):
    p = queue.open(1, time="8s", renew=2)
    (queue.folder / "refusing").touch()
    with pytest.raises(pool.WorkerLostError, match="job 1 ended: time limit"):
        p.spmd(time.sleep, 60)
    assert "next job was refused, so save what you need" in capsys.readouterr().err


def test_a_detached_pool_that_has_grown_is_renewed_whole(queue):
    p = queue.open(1, time="15s", renew=1, name="far", keep=True)
    p.resize(2)
    (cells := Cells(p))("x = [spmd.rank]")
    second = queue.folder / "3.start"
    future = p.submit(lambda: time.sleep(0 if second.exists() else 60) or "done")
    p.detach()
    until(lambda: queue.living() == [3], "the next job", 60)
    p = pool.attach("far")
    assert p.futures()[0].result(30) == "done"
    import __main__

    assert vars(__main__).pop("x").gather() == [[0], [1]]
    assert p.size == 2 and future.done() and "x" in cells
