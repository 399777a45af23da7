"""What ordinary code does to a process by accident must neither hang the pool nor end it."""

import io
import os
import shutil
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest

import pool
from tests.support import Cells

SPOIL_STREAMS = [
    "with open(os.devnull, 'w') as sys.stdout: pass",
    "with open(os.devnull, 'w') as sys.stderr: pass",
    "sys.stdout = io.TextIOWrapper(sys.stdout.detach(), encoding='utf-8')",
]


@pytest.mark.parametrize("source", SPOIL_STREAMS)
def test_a_worker_whose_streams_were_spoilt_goes_on_printing(shared_pool, capsys, source):
    p, source = shared_pool(1), f"import io, os, sys\n{source}"
    for task in (source, "import sys; sys.stdout = None", source):
        p.submit(exec, task, {}).result(30)
    p.run_cell(source, {})
    assert p.map(abs, [-1]) == [1]
    p.run_cell("print('still here')", {})
    assert capsys.readouterr().out == "[0] still here\n"
    assert "Traceback" not in p.logs()


@pytest.mark.filterwarnings("default::pool.PoolWarning")
def test_futures_finish_though_the_notebooks_stderr_is_closed(shared_pool, monkeypatch):
    p, closed = shared_pool(1), io.StringIO()
    closed.close()
    monkeypatch.setattr(sys, "stderr", closed)
    monkeypatch.setattr("warnings.showwarning", lambda *text: print(*text, file=sys.stderr))
    failing = p.queue(lambda _: 1 / 0)
    p.submit(failing.put, 1).result(30)
    assert p.submit(list.append, [], 1).result(30) is None
    assert p.submit(abs, -1).result(30) == 1


def fail(kind):
    raise kind("told")


def test_a_future_ends_whatever_its_exception_is_like(shared_pool):
    class Answering(Exception):
        def __getattr__(self, name):
            return None

    class Empty(Exception):
        def __len__(self):
            return 0

    p = shared_pool(1)
    with pytest.raises(Answering, match="told"):
        p.submit(fail, Answering).result(30)
    with pytest.raises(pool.LoopError) as caught:
        p.map(fail, [Answering])
    assert "Answering: told" in str(caught.value)
    with pytest.raises(pool.PoolError, match="Empty: told"):
        p.submit(fail, Empty).result(30)


def test_a_result_that_exits_as_it_is_loaded(shared_pool):
    class Exiting:
        def __reduce__(self):
            return sys.exit, (2,)

    with pytest.raises(pool.TransferError, match="SystemExit: 2"):
        shared_pool(1).submit(Exiting).result(30)


@pytest.mark.filterwarnings("ignore:.*changed the workers' copies")
def test_odd_globals(shared_pool):
    cells = Cells(shared_pool(1))
    cells("import weakref; globals()[0] = 'a'; dead = weakref.proxy(set()); kept = 1")
    assert cells["kept"] == [1]
    cells("del globals()[0], dead")
    cells["weakref"] = weakref
    cells.here("def leave(i):\n    global last\n    last = weakref.proxy(set())\n    return i")
    assert cells.pool.map(cells["leave"], [1]) == [1]
    assert cells.pool.submit(abs, -1).result(30) == 1


def test_a_display_id_may_be_any_value(shared_pool, capsys):
    source = "from IPython.display import display; display('shown', display_id=('loss', 0)); pass"
    shared_pool(1).run_cell(source, {})
    assert "shown" in capsys.readouterr().out


@pytest.mark.skipif(sys.platform == "win32", reason="where a folder in use cannot be deleted")
def test_workers_are_replaced_after_their_folders_were_deleted(no_pool, tmp_path, monkeypatch):
    def node_folder():
        from pool._worker import state

        return state.worker.settings.folder

    for name in ("first", "second"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "first")
    with pool.open("local", 2) as p:
        shutil.rmtree(p.spmd(node_folder)[0])
        os.chdir(tmp_path / "second")
        p.run_cell("pass", {}, ranks=[0])
        shutil.rmtree(tmp_path)
        with pytest.warns(pool.PoolWarning, match="cannot enter the notebook's folder"):
            assert p.spmd(int) == [0, 0]
        tmp_path.mkdir()
        os.chdir(tmp_path)
        p.restart()
        assert p.spmd(Path.cwd) == [tmp_path] * 2


USE_ALL_FILES = """
import builtins, contextlib, os, resource
builtins.limits, builtins.leaked = resource.getrlimit(resource.RLIMIT_NOFILE), []
resource.setrlimit(resource.RLIMIT_NOFILE, (200, limits[1]))
with contextlib.suppress(OSError):
    while True:
        leaked.append(open(os.devnull))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs `ulimit -n`")
def test_a_worker_that_can_open_no_more_files_says_so(no_pool):
    with pool.open("local", 2) as p:
        p.run_cell(USE_ALL_FILES, {}, ranks=[1])
        with pytest.raises(pool.TransferError, match="too many open files"):
            p.run_cell("len(large)", {"large": np.ones(10**6)}, ranks=[1])
        with pytest.raises(pool.TransferError, match="too many open files"):
            p.run_cell("spmd.broadcast(bytes(20_000)); pass", {})
        p.run_cell("leaked.clear()", {}, ranks=[1])
        assert p.spmd(len, np.ones(10**6)) == [10**6] * 2


@pytest.mark.skipif(sys.platform == "win32", reason="needs `ulimit -n`")
def test_a_notebook_that_can_open_no_more_files_says_so(kernel):
    kernel.run("%pool open 1\nimport pool\np = pool.current()\np.submit(int).result(); p.restart()")
    kernel.run("%%spmd\nlarge = bytes(10**6)")
    kernel.run(USE_ALL_FILES)
    for call in ("large[0]", "p.submit(bytes, 10**6).result()"):
        caught = f"try:\n    {call}\nexcept pool.TransferError as error:\n    print(error)"
        assert "too many open files" in kernel.run(caught).text
    kernel.run("leaked.clear()")
    assert kernel.value("len(large[0]), p.submit(int).result()") == (10**6, 0)
