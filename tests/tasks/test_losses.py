"""Work outlives its worker, and nothing waits for ever."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import pool
from pool._client.control import observe
from tests.support import is_running, until


@pytest.fixture
def p(p):
    yield p
    if p.state == "degraded":
        p.repair()


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def die_once(marker):
    if not marker.exists():
        marker.touch()
        die()


def test_lost_work_is_retried_and_counted_once(notebook, p, tmp_path, capsys):
    notebook.namespace.update(die_once=die_once, folder=tmp_path, total=0, items=[])
    notebook.parfor("""
        for i in range(20_000):
            total += i
            items.append(i)
            if i == 12_345: die_once(folder / "loop")
    """)
    assert (notebook["total"], notebook["items"]) == (sum(range(20_000)), list(range(20_000)))
    assert "being tried again on the others" in capsys.readouterr().err
    assert p.submit(lambda: die_once(tmp_path / "future") or 5).result() == 5
    assert len(p.repair()) == 2
    assert len(set(p.map(lambda _: time.sleep(0.1) or os.getpid(), range(12)))) == 4


def test_an_item_that_kills_workers_is_named(p):
    with pytest.raises(pool.WorkerLostError, match=r"Item 777 \(1777\) was running") as caught:
        p.map(lambda x: x == 1777 and die(), range(1000, 30_000))
    assert len(caught.value.reasons) == 3 and "SIGKILL" in str(caught.value)
    assert p.map(abs, [-1]) == [1]

    # The last worker goes too, with other futures waiting behind the killer.
    killer, waiting = p.submit(die), p.submit(int)
    with pytest.raises(pool.WorkerLostError, match=r"`die\(\)` was running when 1 worker died"):
        killer.result(20)
    with pytest.raises(pool.WorkerLostError, match=r"(?s)No worker is left.*%pool repair"):
        waiting.result(20)
    p.repair()
    assert p.submit(int).result(20) == 0


def test_a_task_that_will_not_stop_makes_its_worker_stuck(p):
    started = p.queue()

    def stubborn():
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # a mask would let other threads take it
        started.put(None)
        time.sleep(600)

    future = p.submit(stubborn)
    started.get(20)
    future.cancel()
    with pytest.raises(pool.WorkerLostError, match="has not stopped"):
        p.spmd(int)
    assert p.state == "degraded"
    assert p.map(abs, range(100)) == list(range(100))
    assert len(p.repair()) == 1
    assert p.spmd(int).gather() == [0] * 4


def test_restarting_and_closing_end_every_future(no_pool):
    with pool.open("local", 1) as p:
        for end, error in ((p.restart, pool.WorkerLostError), (p.close, pool.PoolClosedError)):
            q = p.queue()
            futures = [p.submit(q.put, 1), *(p.submit(time.sleep, 600) for _ in range(3))]
            until(futures[1].running, "the future to start")
            end()
            assert all(isinstance(future.exception(0), error) for future in futures[1:])
    assert q.get() == 1
    for call in (q.get, lambda: p.submit(int)):
        with pytest.raises(pool.PoolClosedError):
            call()


def test_futures_end_when_the_head_dies(no_pool):
    p = pool.open("local", 1)
    futures = [p.submit(time.sleep, 600) for _ in range(2)]
    until(futures[0].running, "the future to start")
    os.kill(p._session.record.pid, signal.SIGKILL)
    assert all("the pool's head" in str(future.exception(30)) for future in futures)


def test_the_pools_seed_repeats_whatever_its_size(no_pool):
    def draw(_=None):
        return pool.spmd.rng.random()

    runs = []
    for size in (1, 2):
        with pool.open("local", size, seed=5) as p:
            tasks = [*p.map(draw, range(70)), *p.map(draw, range(70)), p.submit(draw).result()]
            runs.append([*tasks, p.spmd(draw)[0]])
    assert runs[0] == runs[1] and len(set(runs[0])) == 142


def test_tasks_run_and_stop_with_only_the_signals_that_windows_has(no_pool, tmp_path):
    def lose_signals():
        for name in ("SIGRTMIN", "SIGPROF", "SIGWINCH", "pthread_kill"):
            vars(signal).pop(name, None)

    def spin():
        (tmp_path / "started").touch()
        while True:
            time.sleep(0.01)

    with pool.open("local", 1) as own:
        own.spmd(lose_signals)
        assert own.map(abs, [-1]) == [1]
        future = own.submit(spin)
        until((tmp_path / "started").exists, "the task to start")
        future.cancel()
        assert own.submit(int).result(20) == 0


@pytest.mark.parametrize("kind", ["future", "loop"])
def test_a_large_result_that_dies_with_its_worker_is_computed_again(p, tmp_path, kind):
    def work(_=None):
        if not (tmp_path / "go").exists():
            (tmp_path / f"pid-{os.getpid()}").touch()
        while not (tmp_path / "go").exists():
            time.sleep(0.01)
        return np.arange(100_000)

    def kill_once_answered():
        marker = until(lambda: next(tmp_path.glob("pid-*"), None), "the task to start")
        worker, head = psutil.Process(int(marker.name[4:])), p._session.head
        is_held, may_go_on = threading.Event(), threading.Event()
        head.call_soon(lambda: is_held.set() or may_go_on.wait(60))  # so no result is collected
        try:
            assert is_held.wait(20)
            (tmp_path / "go").touch()
            with observe(head.record) as control:
                until(lambda: control.stacks() == "[0-3] idle", "the answer")
            worker.kill()
            until(lambda: not is_running(worker), "the worker to end")
        finally:
            may_go_on.set()

    with ThreadPoolExecutor(1) as threads:
        killing = threads.submit(kill_once_answered)
        result = p.submit(work).result(30) if kind == "future" else p.map(work, [0])[0]
        killing.result()
    assert np.array_equal(result, np.arange(100_000))
