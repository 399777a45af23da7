"""Logging in, and each part of the product through ssh."""

import getpass
import importlib
import os
import shlex
import signal
import subprocess
import sys
import time
import urllib.request

import numpy as np
import pytest

import pool
from tests.debug.conftest import Notebook
from tests.laptop.conftest import VIA, on_login
from tests.schedulers.conformance.suite import command
from tests.support import Cells, until

pytestmark = pytest.mark.laptop


def test_the_notebooks_own_modules_come_along(far, tmp_path, monkeypatch):
    (source := tmp_path / "on_the_laptop.py").write_text("def double(x):\n    return 2 * x\n")
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("on_the_laptop")
    assert far.map(module.double, range(3)) == [0, 2, 4]
    source.write_text("def double(x):\n    return x + x + 100\n")
    importlib.reload(module)
    assert far.spmd(module.double, 1) == [102] * 4
    array = far.distribute(np.ones(8), device="cpu")
    assert array.map_blocks(module.double).sum().compute() == 8 * 102


def test_workers_use_the_far_sides_folder_and_variables(far):
    home = on_login("sh", "-c", "echo $HOME")
    assert far.spmd(lambda: (os.getcwd(), os.environ["HOME"])) == [(home, home)] * 4


def test_queues_constants_and_errors(far):
    queue, table = far.queue(), far.constant(lambda: list(range(10)))
    far.map(lambda i: queue.put(table.value[i]), range(4))
    assert sorted(queue.get(timeout=10) for _ in range(4)) == [0, 1, 2, 3]
    with pytest.raises(ZeroDivisionError):
        far.submit(lambda: 1 / 0).result()
    with pytest.raises(pool.ConfigError, match="another host"):
        _ = far.client


def test_dask_and_its_dashboard(far):
    data = np.arange(1e6).reshape(1000, 1000)
    assert np.array_equal((far.distribute(data, device="cpu").T + 1).compute(), data.T + 1)
    with urllib.request.urlopen(far.dask().dashboard_link.replace("/status", "/health")) as page:
        assert page.read() == b"ok"


def test_the_doctor_logs_and_the_command(far):
    assert len(far.doctor().to_dict()["workers"]) == 4
    far.submit(os.write, 2, b"a word for the log\n").result()
    for words in (["list"], ["list", "--via", "login"]):
        done = command(*words)
        assert far.name in done.stdout, done.stderr
    assert command("logs", far.name, "--via", "login").returncode == 0
    assert far.logs()


def test_validate(no_pool):
    done = command("validate", "slurm", "--via", "login", "--python", sys.executable)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_passphrase_is_asked_once_for_each_connection(no_pool, wire, monkeypatch):
    asked = []
    monkeypatch.setattr(getpass, "getpass", lambda text: asked.append(text) or "open sesame")
    with pool.open("local", 1, **VIA | {"via": "guarded"}) as p:
        assert p.spmd(lambda: 1) == [1] and len(asked) == 1 and "passphrase" in asked[0]
        wire.cut_for_a_while()
        until(lambda: wire.was_cut, "the cut")
        assert p.spmd(lambda: 2) == [2] and len(asked) == 2


def test_a_missing_package_or_host_is_explained(no_pool):
    with pytest.raises(pool.StartError, match=r"(?s)uv venv --python 3\.\d+.*--python '~/"):
        pool.open("local", 1, via="login", python="/usr/bin/python3")
    with pytest.raises(pool.StartError, match=r"(?s)ssh to 127\.0\.0\.1 failed.*refused"):
        pool.open("local", 1, via="127.0.0.1")


@pytest.mark.parametrize("python", ["/usr/bin/python3", "~/absent/bin/python"])
def test_the_command_explains_a_missing_package_too(python):
    done = command("list", "--via", "login", "--python", python)
    assert done.returncode and f"at `{python}`" in done.stderr and "uv venv" in done.stderr


def test_the_commands_own_error_is_passed_on():
    done = command("logs", "absent", "--via", "login", "--python", sys.executable)
    assert done.returncode and "no pool or run named absent" in done.stderr
    assert "uv venv" not in done.stderr


def test_the_advised_flag_works_in_a_terminal_and_in_a_notebook(kernel, no_pool):
    flag = command("list", "--via", "login", "--python", "absent").stderr.split(": ")[-1].strip()
    python = shlex.split(flag)[1].removeprefix("~/")
    on_login("mkdir", "-p", os.path.dirname(os.path.dirname(python)))
    on_login("ln", "-sT", os.path.dirname(sys.executable), os.path.dirname(python))
    on_login("ln", "-s", f"{sys.prefix}/pyvenv.cfg", f"{sys.prefix}/lib", python.split("/bin/")[0])
    line = f"{sys.executable} -m pool list --via login {flag}"
    assert subprocess.run(line, shell=True, timeout=60).returncode == 0
    assert "1 worker on login" in kernel.run(f"%pool open local 1 --via login {flag}").text
    kernel.run("%pool close")


def test_a_kept_pool_gives_everything_back_on_another_computer(no_pool, kernel, tmp_path):
    kernel.run(f"""
        import os, time, numpy as np, pool
        os.environ["POOL_STATE_DIR"] = {str(tmp_path)!r}
        %pool open local 2 --via login --python {sys.executable} --keep --name kept
        p = pool.current()
        A = p.distribute(np.arange(100.0), device="cpu")
    """)
    kernel.run("%%spmd\nx = spmd.rank + 5")
    kernel.run("futures = [p.submit(lambda i: time.sleep(0.2) or i, i) for i in range(10)]")
    kernel.run("futures[0].result()")
    os.kill(kernel.pid, signal.SIGKILL)
    kernel.restart()
    kernel.run(f"%load_ext pool\n%pool attach kept --via login --python {sys.executable}")
    assert kernel.value("x.gather()") == [5, 6]
    assert kernel.value("float(A.sum().compute())") == 4950
    results = kernel.value("[f.result() for f in __import__('pool').current().futures()]")
    assert results[-9:] == list(range(1, 10))
    kernel.run("%pool close")


def test_a_pool_whose_client_never_returns_ends_by_itself(kernel, no_pool):
    kernel.run(f"%pool open slurm 1 --via login --python {sys.executable} --idle-timeout 3s")
    assert on_login("squeue", "--noheader")
    os.kill(kernel.pid, signal.SIGKILL)
    until(lambda: not on_login("squeue", "--noheader"), "the job to end", 60)


def test_a_lost_worker_is_reported_and_replaced(far):
    with pytest.raises(pool.WorkerLostError):
        Cells(far)("import os\nif spmd.rank == 1: os._exit(3)\nspmd.barrier()")
    far.repair()
    assert far.map(time.sleep, [0] * 8) == [None] * 8


def test_the_debugger_stops_on_a_far_worker(no_pool, tmp_path):
    with Notebook(tmp_path) as notebook:
        notebook.run(f"%load_ext pool\n%pool open local 2 --via login --python {sys.executable}")
        source = "%%spmd\nx = 41 + spmd.rank\nif spmd.rank: breakpoint()\nspmd.barrier()"
        assert "42" in notebook.debug(source, "p x", "c")[0]
        failed = notebook.attempt("pool.current().submit(lambda y: y / 0, 77).result()")
        assert failed.error == "ZeroDivisionError"
        assert "78" in notebook.debug("%debug", "p y + 1", "q")[0]
        notebook.run("%pool close")
