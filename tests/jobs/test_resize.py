"""Growing by a further job, shrinking, and repair by a new job."""

import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import pool
from pool import spmd
from tests.support import Cells, until


def test_a_local_pool_grows_and_shrinks_and_the_others_keep_their_variables(no_pool):
    with pool.open("local", 2, seed=1) as p:
        (cells := Cells(p))("x = spmd.rank * 10")
        ones = p.ones(12)
        p.resize(4)
        assert p.size == 4 and "4 workers" in repr(p)
        assert repr(pool.pools()).splitlines()[-1].split()[:2] == [p.name, "4"]
        assert p.spmd(lambda: spmd.plus(spmd.rank)) == [6] * 4
        assert cells.values("x + 1", workers=2) == [1, 11]
        assert (p.ones(12) + ones).sum().compute() == 24 and len(p.ones(12).chunks[0]) == 4
        cells("print('from the last')", ranks=3)
        logs = [sys.executable, "-m", "pool", "logs", p.name, "3"]
        assert "from the last" in subprocess.check_output(logs, text=True)
        assert p.client.ids == [0, 1, 2, 3]
        first = p.spmd(lambda: spmd.rng.random()).gather()

        cells("y = [spmd.rank]")
        cells["wide"] = p.zeros(8)
        with pytest.raises(pool.ConfigError, match=r"keeps its size.*3.*`y`, `wide`\."):
            p.resize(3)
        assert cells["y"][3] == [3]
        del cells.namespace["y"], cells.namespace["wide"]
        hidden = [p.spmd(list)]
        with pytest.raises(pool.ConfigError, match="a Composite inside some other value"):
            p.resize(3)
        hidden.clear()
        p.resize(3)
        assert p.spmd(lambda: spmd.size) == [3] * 3
        p.resize(2)
        assert p.state == "open" and ones.sum().compute() == 12
        assert cells.values("x") == [0, 10]
        p.resize(4)
        assert not {*first} & {*p.spmd(lambda: spmd.rng.random()).gather()}


@pytest.mark.parametrize("size", [0, -1, 2.5, "many", None, True])
def test_a_size_is_a_whole_number(p, size):
    with pytest.raises(pool.ConfigError, match="size"):
        p.resize(size)


def test_a_loop_uses_new_workers_as_they_arrive(queue, tmp_path, capsys):
    def item(number):
        (tmp_path / f"pid-{os.getpid()}").touch()
        (queue.folder / "closed").unlink(missing_ok=True)
        if len(list(tmp_path.glob("pid-*"))) < 3:
            time.sleep(0.1)
        return os.getpid()

    p = queue.open(1)
    queue.shut()
    p.resize(3, wait=False)
    p.resize(3, wait=False)  # which keeps its place in the queue
    assert p.size == 1 and "Timed jobs 1 and 2 (queued)" in repr(p)
    assert "timed 1 2" in repr(pool.pools())
    assert p.spmd(lambda: spmd.size) == [1]
    assert len(set(p.map(item, range(600), progress=False))) == 3
    until(lambda: "has grown to 3 workers" in capsys.readouterr().err, "the notice")
    p.resize(1)
    until(lambda: queue.living() == [1], "the second job to be cancelled")


def test_a_future_on_a_dropped_worker_runs_again(queue, tmp_path):
    def wait(number):
        (tmp_path / f"began-{number}").touch()
        while not (tmp_path / "go").exists():
            time.sleep(0.02)
        return number

    p = queue.open(2)
    futures = [p.submit(wait, number) for number in range(2)]
    until(lambda: len(list(tmp_path.glob("began-*"))) == 2, "both to start")
    p.resize(1)
    (tmp_path / "go").touch()
    assert [future.result(20) for future in futures] == [0, 1]


def test_a_job_that_is_refused_cancelled_or_interrupted_leaves_the_pool_as_it_was(queue):
    p = queue.open(1)
    x = p.spmd(lambda: np.arange(3))
    (queue.folder / "refusing").touch()
    with pytest.raises(pool.SchedulerError, match="refuses"):
        p.resize(2)
    (queue.folder / "refusing").unlink()
    queue.shut()

    def once_queued(job, action):
        threading.Thread(
            target=lambda: (until(lambda: p.job.id == str(job), "the job"), action())
        ).start()

    once_queued(2, lambda: queue.end(2, "cancelled"))
    with pytest.raises(pool.StartError, match="job 2 ended before its workers started"):
        p.resize(2)
    once_queued(3, lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        p.resize(2)
    until(lambda: queue.living() == [1], "the job to be cancelled")
    assert p.size == 1 and p.state == "open" and x[0].sum() == 3
    p.resize(2, wait=False)  # which closing must cancel


def test_repair_queues_a_job_for_the_ranks_of_one_that_ended(queue, tmp_path):
    (data := tmp_path / "data.txt").write_text("shipped")
    p = queue.open(1, files=[str(data)])
    p.resize(3)
    x = p.spmd(lambda: [spmd.rank])
    queue.end(2, "node failure")
    until(lambda: p.state == "degraded", "the loss", 20)
    with pytest.raises(pool.WorkerLostError, match=r"(?s)job 2 ended: node failure.*queues a new"):
        p.spmd(print)
    assert p.repair() == [1, 2]
    assert queue.living() == [1, 3] and x[0] == [0]
    assert p.spmd(lambda: (spmd.plus(1), open("data.txt").read())) == [(3, "shipped")] * 3  # noqa: SIM115
