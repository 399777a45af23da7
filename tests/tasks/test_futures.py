"""map, futures, the executor, queues and joblib."""

import asyncio
import concurrent.futures as cf
import io
import itertools
import os
import queue
import random
import signal
import sys
import threading
import time
import types
import warnings

import joblib
import numpy as np
import pytest

import pool
from tests.support import until

pytestmark = pytest.mark.filterwarnings("error::pool.PoolWarning")


def occupy(p):
    """A future on each worker, once all of them run."""
    futures = [p.submit(time.sleep, 600) for _ in range(p.size)]
    until(lambda: all(future.running() for future in futures), "the futures to start")
    return futures


def test_example_9_futures_and_a_queue(p):
    heard = []
    q = p.queue(heard.append)

    def square(i):
        q.put(i)
        return i * i

    futures = {p.submit(square, i): i for i in range(1, 101)}
    finished = cf.as_completed(futures)
    results = {futures[future]: future.result() for future in (next(finished) for _ in range(100))}
    assert sorted(results) == list(range(1, 101))
    assert sum(results.values()) == 338350
    assert (len(heard), sum(heard)) == (100, 5050)
    with pytest.raises(StopIteration):
        next(finished)


def test_map_is_the_builtin_as_a_list(p):
    assert p.map(lambda x: x * 2, (str(i) for i in range(500))) == [str(i) * 2 for i in range(500)]
    assert p.map(pow, [2, 3, 4], range(2)) == [1, 3]
    assert p.map(abs, []) == []
    halves = p.map(lambda x: x / np.float32(2), np.arange(200, dtype="f4"))
    assert [(type(x), x) for x in halves] == [(np.float32, i / 2) for i in range(200)]
    assert os.getpid() not in p.map(lambda _: os.getpid(), range(8))


def test_map_names_the_item_that_failed(p):
    with pytest.raises(ZeroDivisionError, match=r"Item 300 \(0\) raised ZeroDivisionError"):
        p.map(lambda x: 1 / x, range(-300, 300))


def test_wrong_arguments(p):
    with pytest.raises(TypeError, match=r"not submit\(fn\(x\)\)"):
        p.submit(3)
    with pytest.raises(pool.ConfigError, match="needs the items"):
        p.map(abs)
    with pytest.raises(pool.ConfigError, match="workers must be a whole number"):
        p.map(abs, [1], workers=0)
    with pytest.raises(pool.TransferError, match="cannot be sent"):
        p.submit(id, threading.Lock())


def test_a_future_raises_the_original_error_with_its_place(notebook):
    notebook.here("class Odd(Exception): pass\ndef f(x):\n raise Odd(x)")
    error = notebook.pool.submit(notebook["f"], 3).exception()
    assert type(error) is notebook["Odd"] and error.args == (3,)
    assert error.__notes__[0].startswith("Raised by `f(3)` on worker")
    assert "line 3" in error.__notes__[0]
    with pytest.raises(pool.PoolError, match="SystemExit"):
        notebook.pool.submit(sys.exit).result()


def test_a_result_that_cannot_come_back_fails_its_future(p):
    class Brittle:
        def __reduce__(self):
            return int, ("no number",)

    with pytest.raises(pool.TransferError, match="sending the result"):
        p.submit(threading.Lock).result()
    with pytest.raises(pool.TransferError, match="cannot be loaded in the notebook"):
        p.submit(Brittle).result()


def test_a_change_to_a_global_is_reported(notebook):
    notebook.here("seen = []\ndef f(x): seen.append(x)")
    with pytest.warns(pool.PoolWarning, match="`seen`"):
        notebook.pool.map(notebook["f"], range(3))
    with pytest.warns(pool.PoolWarning, match="`seen`"):
        notebook.pool.submit(notebook["f"], 1).result()


def test_arguments_are_taken_at_submission_and_arrive_writable(p):
    blockers, array = occupy(p), np.zeros(100_000)
    futures = [p.submit(lambda a: np.add(a, 1, out=a), array) for _ in range(3)]
    array[:] = 5
    for blocker in blockers:
        blocker.cancel()
    assert [future.result().sum() for future in futures] == [100_000] * 3


def test_cancelling_queued_and_running_work(p, tmp_path):
    running, queued = occupy(p), p.submit((tmp_path / "ran").touch)
    assert not queued.running() and "queued" in repr(queued)
    assert all(future.cancel() for future in [queued, *running, queued])
    assert not cf.wait([queued, *running], timeout=0).not_done
    with pytest.raises(cf.CancelledError):
        running[0].result()
    assert p.spmd(lambda: 1).gather() == [1] * 4
    done = p.submit(int)
    assert done.result() == 0 and not done.cancel()
    assert not (tmp_path / "ran").exists()


def test_a_loop_goes_round_a_busy_worker(p):
    long = p.submit(time.sleep, 600)
    assert p.map(abs, range(200)) == list(range(200))
    assert long.running() and long.cancel()


def test_a_block_goes_ahead_of_queued_futures(p):
    futures = [p.submit(time.sleep, 0.1) for _ in range(400)]
    assert p.spmd(lambda: pool.spmd.plus(1)).gather() == [4] * 4
    assert not futures[-1].done()
    assert [future.cancel() for future in futures[:-1]][-1]
    assert futures[-1].result() is None


def test_blocks_do_not_starve_futures(p):
    futures = [p.submit(time.sleep, 0.02) for _ in range(20)]
    assert any(p.spmd(int).gather() and all(f.done() for f in futures) for _ in range(200))


def test_interrupting_a_block_that_waits_spares_the_futures(p, capsys):
    futures = occupy(p)

    def interrupt():
        until(lambda: "Waiting for the futures" in capsys.readouterr().out, "the notice")
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        p.spmd(int)
    assert p.state == "open"
    assert all(future.running() and future.cancel() for future in futures)


def test_tasks_follow_the_folder_and_edits(p, tmp_path, monkeypatch):
    first = p.spmd(os.getcwd).gather()
    with monkeypatch.context() as patch:
        patch.chdir(tmp_path)
        patch.syspath_prepend(tmp_path)
        for value in (1, 22):
            (tmp_path / "edited_for_tasks.py").write_text(f"value = {value}")
            seen = p.map(lambda _: (__import__("edited_for_tasks").value, os.getcwd()), range(16))
            assert set(seen) == {(value, str(tmp_path))}
    assert p.spmd(os.getcwd).gather() == first


def test_the_executor_is_a_standard_one(p):
    with p.executor as executor:
        assert isinstance(executor, cf.Executor)
        assert list(executor.map(pow, range(7), range(7), chunksize=3)) == [i**i for i in range(7)]
        last = executor.submit(time.sleep, 0.1)
    assert last.done()
    with pytest.raises(RuntimeError, match="shut down"):
        executor.submit(int)

    async def main():
        return await asyncio.get_running_loop().run_in_executor(p.executor, abs, -2)

    assert asyncio.run(main()) == 2


def test_a_callback_that_waits_for_a_future_is_an_error_not_a_hang(p):
    errors = queue.Queue()

    def callback(_):
        with pytest.raises(pool.DeadlockError) as caught:
            p.submit(int).result()
        errors.put(caught.value)

    p.queue(callback).put(None)
    assert "add_done_callback" in str(errors.get(timeout=10))


def test_a_queue_works_from_blocks_loops_and_the_notebook(notebook, p):
    q = notebook["q"] = p.queue()
    p.spmd(lambda: q.put(np.full(50_000, pool.spmd.rank)))
    assert sorted(q.get()[-1] for _ in range(4)) == [0, 1, 2, 3]
    notebook.parfor("for i in range(50): q.put(i)")
    assert sorted(q.get_nowait() for _ in range(q.qsize())) == list(range(50))
    q.put("here")
    assert q.get() == "here" and q.empty()
    with pytest.raises(queue.Empty):
        q.get(timeout=0.01)
    with pytest.raises(pool.PoolError, match="only the notebook can get"):
        p.submit(lambda: q.get()).result()


def test_a_failing_callback_is_shown_and_called_again(p, capsys):
    heard = []
    q = p.queue(lambda x: heard.append(1 / x))
    p.map(q.put, [0, 1], workers=1)
    assert heard == [1] and "ZeroDivisionError" in capsys.readouterr().err


def test_joblib_runs_on_the_workers(p):
    with p.joblib():
        pids = joblib.Parallel()(joblib.delayed(os.getpid)() for _ in range(200))
        with pytest.raises(ZeroDivisionError):
            joblib.Parallel(n_jobs=2)(joblib.delayed(divmod)(1, i) for i in range(-20, 20))
        with pytest.raises(pool.TransferError):
            joblib.Parallel()(map(joblib.delayed(id), [*range(50), threading.Lock()]))
    assert len(pids) == 200 and set(pids) <= set(p.spmd(os.getpid).gather())


def test_scikit_learn_uses_the_pool(shared_pool):
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import cross_validate

    p, x = shared_pool(1), np.random.default_rng(0).normal(size=(40, 3))
    scoring = {"r2": "r2", "pid": lambda *_: os.getpid()}
    with p.joblib():
        ours = cross_validate(Ridge(), x, x[:, 0] ** 3, scoring=scoring, n_jobs=-1)
    serial = cross_validate(Ridge(), x, x[:, 0] ** 3, scoring=scoring)
    np.testing.assert_allclose(ours["test_r2"], serial["test_r2"])
    assert set(ours["test_pid"]) == {p.spmd(os.getpid)[0]}


def test_items_that_their_iterator_reuses(p):
    def refilled():
        buffer = np.zeros(2)
        for value in range(4):
            buffer[:] = value
            yield buffer

    with pytest.raises(pool.ConfigError, match="Yield a copy"):
        p.map(np.sum, refilled())
    with pytest.raises(pool.ConfigError, match="Yield a copy"):
        p.executor.map(np.sum, refilled(), chunksize=2)
    assert p.map(np.sum, (buffer.copy() for buffer in refilled())) == [0, 2, 4, 6]
    assert p.map(lambda pair: len(list(pair[1])), itertools.groupby("aabbc")) == [2, 2, 1]


def test_one_generator_for_several_tasks(p):
    rng = np.random.default_rng(0)
    with pytest.raises(pool.ConfigError, match="same random generator"):
        p.map(lambda _, own: own.random(), range(4), [rng] * 4)
    assert len(set(p.map(lambda own: own.random(), rng.spawn(4)))) == 4
    p.submit(lambda own: own.random(), rng).result()
    with pytest.warns(pool.PoolWarning, match="same random generator"):
        p.submit(lambda own: own.random(), own=rng).result()


def test_map_reports_a_change_to_its_items(p):
    with pytest.warns(pool.PoolWarning, match="the loop's items"):
        p.map(lambda row: row.append(0), [[1], [2]])


def test_a_shared_generator_is_reported_again_where_it_is_news(p, monkeypatch):
    def warnings_from(function, rng):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", pool.PoolWarning)
            for _ in range(4):
                p.submit(function, rng).result()
        return sum("same random generator" in str(warning.message) for warning in caught)

    first, second = np.random.default_rng().spawn(2)
    assert [warnings_from(id, first), warnings_from(id, first)] == [1, 0]
    assert [warnings_from(repr, first), warnings_from(repr, second)] == [1, 1]
    monkeypatch.setattr("IPython.get_ipython", lambda: types.SimpleNamespace(execution_count=7))
    assert warnings_from(repr, second) == 1


def test_a_seed_set_in_a_block_stays_with_blocks(cells, p):
    cells("import random, numpy as np\nnp.random.seed(42); random.seed(42)")

    def draw(_):
        return np.random.rand(), random.random()

    drawn = [*p.map(draw, range(20)), p.submit(draw, 0).result()]
    seeded = np.random.RandomState(42).rand(), random.Random(42).random()
    assert len({number for pair in [*drawn, seeded] for number in pair}) == 44
    assert cells.values("np.random.rand(), random.random()") == [seeded] * 4
    cells("np.random.seed(); random.seed()")


def test_a_warning_that_cannot_be_printed_keeps_no_future_pending(notebook, monkeypatch):
    notebook.here("unseen = []\ndef unheard(x): unseen.append(x); return x")
    closed = io.StringIO()
    closed.close()
    with warnings.catch_warnings(), monkeypatch.context() as patch:
        warnings.simplefilter("always", pool.PoolWarning)
        patch.setattr(warnings, "showwarning", lambda text, *_: print(text, file=sys.stderr))
        patch.setattr(sys, "stderr", closed)
        for x in range(2):
            assert notebook.pool.submit(notebook["unheard"], x).result(60) == x
