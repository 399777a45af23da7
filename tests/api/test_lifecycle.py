import os
import signal
import stat
import subprocess
import sys
from types import ModuleType
from unittest.mock import Mock

import psutil
import pytest

import pool
from pool._client.control import close_from_outside
from pool._client.files import FileShipper
from pool._client.launch import PoolRequest, draft_record
from pool._state.pools import pools_folder, read_record
from tests.support import Cells, descendants, is_running, until


def test_open_and_close(no_pool, capsys):
    assert pool.current() is None
    with pool.open("local", 2, wait=False) as p:
        assert (pool.current(), p.size, p.state) in [(p, 2, "starting"), (p, 2, "queued")]
        cells = Cells(p.wait())
        cells("number, word, items = spmd.rank, 'hi', [1]; print('said', number)")
        assert pool.open("local", "2") is p
        assert "open already" in capsys.readouterr().out
        with pytest.raises(
            pool.ConfigError, match=r"open already \(%pool open local 2\).*%pool close"
        ):
            pool.open("local", 3)
        assert p.name in repr(pool.pools())
        workers = descendants(int(p.job.id))
    assert not any(map(is_running, workers))
    p.close()
    assert (pool.current(), p.size, p.state) == (None, 0, "closed")
    assert (list(cells["number"]), cells["word"][1]) == ([0, 1], "hi")
    assert p.logs(1) == "[1] said 1"
    with pytest.raises(pool.PoolClosedError, match="gather"):
        cells["items"][0]
    with pytest.raises(pool.PoolClosedError, match="%pool open local 2"):
        cells("1")
    with pool.open("local", 1) as cells.pool, pytest.raises(pool.PoolClosedError, match="`items`"):
        cells("items")


def test_closing_lets_workers_flush_their_files(no_pool, tmp_path):
    with pool.open("local", 1) as p:
        p.run_cell("file = open(path, 'w'); file.write('kept');", {"path": tmp_path / "out"})
    assert (tmp_path / "out").read_text() == "kept"


def test_no_size_means_the_cores_of_this_process(no_pool, capsys):
    assert pool.current(create=True).size == len(os.sched_getaffinity(0))
    assert "the default was opened" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"profile": "locl"}, "locl.*local"),
        ({"workers": "many"}, "many"),
        ({"tim": "1h", "qeue": "x"}, "(?s)time.*queue"),
        ({"python": "/no/such/python"}, "/no/such/python"),
        ({"python": "/bin/false"}, "exit code 1"),
        ({"setup": "echo about to fail; false"}, "(?s)about to fail.*setup line failed"),
        ({"env": {"PYTHONHOME": "/nowhere"}}, "PYTHONHOME|encodings"),
        ({"gpus_per_worker": 64, "workers": 2}, "needs 128 GPUs"),
        ({"require_gpus": 64}, "--require-gpus 64 is not met on workers? 0"),
        ({"name": "../x"}, "cannot name a pool"),
    ],
)
def test_a_pool_that_cannot_start_says_why_and_leaves_nothing(no_pool, options, message):
    with pytest.raises(pool.PoolError, match=message):
        pool.open(**options)
    assert pool.current() is None
    until(lambda: not descendants(), "every process to end")


def test_an_unwritable_state_folder_is_explained(no_pool, monkeypatch):
    monkeypatch.setenv("POOL_STATE_DIR", "/proc/nowhere")
    with pytest.raises(pool.StartError, match="Set POOL_STATE_DIR"):
        pool.open()


def test_two_opens_may_clear_away_the_same_old_record(tmp_path, monkeypatch):
    monkeypatch.setenv("POOL_STATE_DIR", str(tmp_path))
    removed, new = (
        draft_record(PoolRequest.read("local", 1, None, False, {}))[0] for _ in range(2)
    )
    monkeypatch.setattr("pool._state.pools.all_records", lambda: [removed])
    new.create_folder()
    assert read_record(new.name).keys == new.keys


def test_a_dry_run_starts_nothing(no_pool):
    before = set(pools_folder().glob("*"))
    assert "pool._node" in pool.job_script("local", 2)
    assert set(pools_folder().glob("*")) == before


def test_odd_folders_and_spawned_workers(no_pool, tmp_path, monkeypatch):
    folder = tmp_path / "my données $x 'y'"
    folder.mkdir()
    (folder / "random.py").write_text("raise SystemExit('a namesake was imported')")
    monkeypatch.chdir(folder)
    monkeypatch.setenv("POOL_STATE_DIR", str(folder))
    with pool.open("local", 2, setup="true", env={"POOL_START_METHOD": "spawn"}) as p:
        seen = p.spmd(lambda: (os.getcwd(), sys.orig_argv[3], pool.spmd.plus(1)))
        assert seen == [(str(folder), "pool._worker.main", 2)] * 2


def test_an_idle_pool_closes_but_a_working_one_does_not(no_pool):
    p = pool.open("local", 1, idle_timeout="1s")
    p.run_cell("import time; time.sleep(1.5)", {})
    assert p.state == "open"
    until(lambda: p.state == "closed", "the idle timeout")
    with pytest.raises(pool.PoolClosedError, match=r"idle for .*--idle-timeout"):
        pool.current(create=True)


def test_the_stock_ipyparallel_client_shares_the_workers(cells, recwarn):
    cells("mine = spmd.rank * 2")
    client = cells.pool.client
    assert not recwarn.list  # one that quotes its arguments would show the pool's key
    assert client.ids == [0, 1, 2, 3]
    assert client[:]["mine"] == [0, 2, 4, 6]
    assert client.load_balanced_view().map_sync(abs, range(-5, 0)) == [5, 4, 3, 2, 1]
    assert client.broadcast_view().apply_sync(int) == [0] * 4
    printed = client[1].execute("print(mine)", block=True)
    assert until(lambda: printed.stdout, "the engine's output") == "2\n"
    assert cells.values("mine") == [0, 2, 4, 6]


def test_a_kept_pool_is_free_once_its_owner_dies_even_if_a_forked_child_lives(no_pool):
    program = """
import os, pool
pool.open("local", 1, name="forked", keep=True)
if os.fork():
    os._exit(0)
input()
"""
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE) as script:
        script.wait()
        with pool.attach("forked") as p:
            assert p.spmd(int) == [0]
        script.stdin.write(b"\n")


def test_a_forked_child_is_told_to_open_its_own_pool_and_can(no_pool):
    program = """
import os, pool
with pool.open("local", 1) as parents:
    if (child := os.fork()) == 0:
        try:
            parents.stacks()
        except pool.PoolError as error:
            print(error, flush=True)
        with pool.open("local", 1) as own:
            print(own.spmd(os.getpid)[0] > 0, flush=True)
        os._exit(0)
    os.waitpid(child, 0)
    print(parents.spmd(int)[0])
"""
    said = subprocess.check_output([sys.executable, "-c", program], text=True, timeout=60)
    assert said == "A forked process cannot use its parent's pool. Open its own.\nTrue\n0\n"


def test_an_attach_that_goes_wrong_costs_a_kept_pool_nothing(no_pool, monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", notebook := ModuleType("__main__"))
    p = pool.open("local", 1, name="precious", keep=True)
    try:
        p.run_cell("work = ['of days']")
        p.detach()
        del notebook.work
        for trouble in (KeyboardInterrupt, pool.ConfigError):
            with monkeypatch.context() as patch, pytest.raises(trouble):
                patch.setattr(FileShipper, "ship_changes", Mock(side_effect=trouble))
                pool.attach("precious")
            assert pool.current() is None
        pool.attach("precious")
        assert notebook.work == [["of days"]]
    finally:
        close_from_outside(read_record("precious"), "the test is over")


def test_records_are_private(p):
    folder = pools_folder() / p.name
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    for name in ("record.json", "ticket.json"):
        assert stat.S_IMODE((folder / name).stat().st_mode) == 0o600


@pytest.mark.parametrize("when", ["wait=False", "wait=True"])
def test_a_killed_script_leaves_nothing(no_pool, when):
    program = f"import pool; pool.open('local', 2, {when}); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as script:
        script.stdout.readline()
        (head,) = psutil.Process(script.pid).children()
        started = {head, *until(lambda: descendants(head.pid), "the job")}
        script.send_signal(signal.SIGKILL)
    until(lambda: not any(map(is_running, started)), "the pool's processes to end")
