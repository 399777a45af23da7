"""Hashing, random numbers, signals, arrays and MPI: what cannot be as it is serially is said."""

import shutil
import subprocess
import sys
import types

import dask.array as da
import numpy as np
import pandas as pd
import pint
import polars
import pytest
from joblib import Parallel, delayed

import pool
from pool._state import pools
from tests.faithful.conftest import ROUTES
from tests.support import until


def test_workers_hash_alike_however_their_node_was_started(no_pool, monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "0")
    expected = int(subprocess.check_output([sys.executable, "-c", "print(hash('cat'))"]))
    monkeypatch.delenv("PYTHONHASHSEED")
    with pool.open("local", 2, setup=["true"], env={"POOL_START_METHOD": "spawn"}) as p:
        assert p.spmd(hash, "cat") == [expected] * 2


@pytest.mark.parametrize(
    "use", ["[w for w in words]", "list(words)", "' '.join(words)", "(*words,)"]
)
def test_a_loop_that_depends_on_a_sets_order(notebook, use):
    notebook.here("words, rows = {'ant', 'bee'}, []")
    with pytest.warns(pool.PoolWarning, match=r"`words = sorted\(words\)`"):
        notebook.pool.parfor(f"for i in range(2): rows.append({use})", notebook.namespace)


def test_a_set_whose_order_does_not_matter(notebook):
    notebook.here("words, numbers = {'ant', 'bee'}, {1, 2, 3}")
    notebook.agrees("'ant' in words, len(words), sorted(words), list(numbers)")


@pytest.mark.parametrize("route", list(ROUTES)[1:])
def test_tasks_do_not_draw_a_blocks_numbers(notebook, route):
    notebook.here(
        "import numpy as np, random\ndef draw(): return np.random.rand(), random.random()"
    )
    notebook("np.random.seed(0); random.seed(0)")
    drawn = ROUTES[route](notebook.pool, notebook["draw"], notebook.namespace)
    assert len(set(np.ravel(drawn))) == 2 * len(drawn)
    assert notebook.values("np.random.rand()") == [np.random.RandomState(0).rand()] * 4


def test_a_shared_generator_is_reported_however_deep_it_lies(notebook, p):
    holder = types.SimpleNamespace(parts=[np.random.default_rng(0)])

    def draw(held):
        return held.parts[0].random()

    def with_joblib():
        with p.joblib():
            Parallel()(delayed(draw)(holder) for _ in range(6))

    for run in (
        with_joblib,
        lambda: [p.submit(draw, holder).result() for _ in range(2)],
        lambda: p.map(draw, [holder] * 6),
    ):
        with pytest.warns(pool.PoolWarning, match="the same numbers"):
            run()
    assert p.map(lambda held: len(held.parts), [holder] * 6) == [1] * 6  # nothing is drawn


def test_a_shared_generator_in_a_block_and_in_dask(notebook, p, capsys):
    notebook.here("import numpy as np; rng = np.random.default_rng(1); parent = rng.spawn(1)[0]")
    with pytest.warns(pool.PoolWarning, match="`rng` is a random generator"):
        notebook("rng.random();")
    assert len(set(notebook.values("parent.spawn(4)[spmd.rank].random()"))) == 4
    p.dask().gather(p.dask().map(lambda _, rng: rng.random(), range(3), rng=notebook["rng"]))
    assert capsys.readouterr().err.count("draw the same numbers") == 1
    da.random.default_rng(0).random(40, chunks=10).compute()
    assert not capsys.readouterr().err


def test_stopping_a_block_spares_older_processes_and_ends_its_commands(notebook, tmp_path):
    notebook("import os, subprocess, time; server = subprocess.Popen(['sleep', '60'])")
    notebook("time.sleep(0.05)")  # start times are known to a hundredth of a second
    with pytest.raises(ZeroDivisionError) as caught:
        notebook("os.system('sleep 60') if spmd.rank else 1 / 0")
    assert "not stopped" not in str(caught.value)
    assert notebook.values("server.poll(), server.kill(), server.wait()")[1] == (None, None, -9)


def test_writes_from_both_sides_leave_the_array_whole(notebook, p):
    x = notebook["x"] = p.zeros((4, 2), device="cpu")
    notebook("part = spmd.local_part(x); part += 10")
    x[3, :] = 1
    with pytest.warns(pool.PoolWarning, match="Call spmd.local_part again"):
        notebook("part += 100")
    assert p.gather(x)[:, 0].tolist() == [10, 10, 10, 1]
    notebook("part = spmd.local_part(x); part += 100")
    assert p.gather(x)[:, 0].tolist() == [110, 110, 110, 101]


@pytest.mark.parametrize("kind", [pd.DataFrame, polars.DataFrame])
def test_large_integers_are_not_rounded(p, kind):
    with pytest.raises(pool.ConfigError, match="column 'id' would be rounded"):
        p.distribute(kind({"id": [2**60 + 1, 3], "x": [0.5, 1.5]}), device="cpu")
    small = p.distribute(kind({"id": [2**50 + 1], "x": [1e300]}), device="cpu")
    assert p.gather(small).tolist() == [[2**50 + 1, 1e300]]


def test_units_are_not_dropped(p):
    class WithUnit(np.ndarray):  # as astropy's are
        unit = "km"

    for value in (pint.Quantity(np.ones(4), "km"), np.ones(4).view(WithUnit)):
        with pytest.raises(pool.ConfigError, match="would lose its units"):
            p.distribute(value)
    assert p.distribute(pd.date_range("2020", periods=4), device="cpu").shape == (4,)


def test_storing(p, tmp_path):
    x, plain = p.distribute(np.arange(6.0), device="cpu"), np.zeros(6)
    file = np.lib.format.open_memmap(tmp_path / "out.npy", "w+", float, (8,))
    da.store(x, file[2:])
    assert np.load(tmp_path / "out.npy").tolist() == file.tolist() == [0, 0, 0, 1, 2, 3, 4, 5]
    with pytest.raises(pool.ConfigError, match="nothing was stored"):
        x.store(plain)
    da.store(da.ones(6, chunks=2), plain, scheduler="threads")
    assert plain.sum() == 6


def test_mpi4py_without_mpi(notebook):
    with pytest.warns(pool.PoolWarning, match="`%pool open --mpi`"):
        notebook("def total():\n from mpi4py import MPI\n return MPI.COMM_WORLD.allreduce(1)")


def test_polars_keeps_to_its_cores(notebook):
    assert notebook.values("__import__('polars').thread_pool_size()", workers=1) == [1]


def test_an_unknown_flag_with_a_value(kernel):
    reply = kernel.attempt("%%parfor --sed x1\nfor i in range(2): pass")
    assert "unknown option --sed (did you mean --seed?)" in reply.traceback


def test_a_full_disk_does_not_take_the_name(no_pool, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(pool.StartError, match="No space"):
        patch.setattr(pools.json, "dump", full)
        pool.open("local", 1, name="roomy")
    pool.open("local", 1, name="roomy").close()


def test_a_kept_pool_whose_folder_was_deleted_can_be_closed(no_pool):
    pool.open("local", 1, name="orphan", keep=True).detach()
    record = pools.read_record("orphan")
    shutil.rmtree(record.folder, ignore_errors=True)
    until((record.folder / "record.json").exists, "the record to be written again")
    subprocess.run([sys.executable, "-m", "pool", "close", "orphan"], check=True)
    until(lambda: record.head() is None, "the head to end")
