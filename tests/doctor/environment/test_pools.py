"""Real workers whose surroundings really differ from the notebook's."""

import os
import pickle
import socket
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import psutil
import pytest

import pool
from pool._doctor.environment import explain_start
from tests.doctor.environment import builds
from tests.doctor.environment.builds import causes, only_finding
from tests.support import is_running, until

HOST = socket.gethostname()


@pytest.mark.skipif(sys.platform != "linux", reason="uses ulimit and gcc")
def test_each_difference_is_found(no_pool, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    # Metadata alone: of an older Dask, and of a package that the notebook lacks.
    site = tmp_path / "site"
    for name, number in {"dask": "2025.1.0", "Extra_Thing": "1.0"}.items():
        about = site / f"{name}-{number}.dist-info"
        about.mkdir(parents=True)
        (about / "METADATA").write_text(f"Name: {name}\nVersion: {number}\n")
    threads = os.cpu_count() + 1
    env = {"PYTHONPATH": site, "TZ": "XYZ-5:30", "OMP_NUM_THREADS": threads, "TOKEN": "hunter2"}
    p = pool.open("local", 2, env=env, setup="ulimit -t 9000")
    assert (
        f"Workers 0-1 on {HOST} have dask 2025.1.0 (this notebook: {version('dask')})"
        in capfd.readouterr().err
    )

    p.spmd(os.chdir, site, ranks=1)
    report = p.doctor("env")
    before, after = (
        ["core-package-differs", "packages-differ"],
        ["limit-lower", "time-zone-differs"],
    )
    assert causes(report) == {
        (0,): [*before, "too-many-threads", *after],
        (1,): [*before, "folder-differs", "too-many-threads", *after],
    }
    assert not report.ok
    assert "hunter2" not in str(report.to_dict())
    assert str(pickle.loads(pickle.dumps(report))) == str(report)
    for words in (
        f"-m pip install dask=={version('dask')}`",
        "only on the workers: extra-thing",
        f"{2 * threads} threads share",
        "CPU time in seconds is 9,000",
        "--setup 'ulimit -t unlimited'",
        "UTC+5.5",
    ):
        assert words in str(report)

    # The same relative name is a working library for one worker and missing for the other.
    builds.library(tmp_path / "libhere.so", "here")
    assert causes(p.doctor("env", "./libhere.so")) == {(0,): [], (1,): ["missing-library"]}
    assert p.spmd(abs, -1).gather() == [1, 1]


def test_the_magic_and_an_interrupt(kernel, tmp_path):
    (tmp_path / "stuck.py").write_text(
        "import os, time\nopen(f'{os.getpid()}.pid', 'w').close()\ntime.sleep(300)"
    )
    kernel.run("%pool open local 2")
    kernel.start("%pool doctor env stuck")
    until(lambda: len(list(tmp_path.glob("*.pid"))) == 2, "the host's and the notebook's trial", 60)
    children = [psutil.Process(int(file.stem)) for file in tmp_path.glob("*.pid")]
    kernel.manager.interrupt_kernel()
    assert kernel.read().error == "KeyboardInterrupt"
    until(lambda: not any(map(is_running, children)), "both trials to end", 30)

    shown = kernel.run("%pool doctor env").outputs[-1]["data"]
    assert shown["text/plain"].startswith(f"Workers 0-1 on {HOST}: the same Python 3.")
    assert "\n" not in shown["text/plain"]
    assert shown["text/plain"] in shown["text/html"]
    assert "fails" in kernel.run("%pool doctor env 'ls --absent-flag'").text


def test_a_package_upgraded_under_a_running_process(monkeypatch):
    monkeypatch.setattr("cloudpickle.__version__", "2.0.0")
    found = only_finding(pool.doctor("env"))
    assert found["evidence"] == [
        f"cloudpickle 2.0.0 runs, and {version('cloudpickle')} is installed"
    ]
    assert found["fix"] == "restart the kernel"


def test_a_python_without_the_package_is_refused_with_the_cause(no_pool, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    python = Path(tmp_path, "bin", "python")
    with pytest.raises(pool.StartError, match=f"{python}, lacks jupyter-pool. Set `python`"):
        pool.open("local", 1, python=python)
    with pytest.raises(pool.StartError, match=r"lacks the module \w+. Install jupyter-pool"):
        pool.open("local", 1, python=python, env={"PYTHONPATH": Path(pool.__file__).parents[1]})


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Task failed during execution with exit code 14001.", "Windows error 14001"),
        ("OSError: [WinError 14001] Die Side-by-Side-Konfiguration ist ungültig", "14001"),
        ("Task failed during execution with exit code -1072365566.", "Windows error 14001"),
        ("exit code 0xC0000135", "lacks a DLL"),
        ("exit code -1073741515", "lacks a DLL"),
        (
            "python: error while loading shared libraries: libpython3.11.so.1.0: cannot open "
            "shared object file: No such file or directory",
            "lacks the shared library libpython3.11.so.1.0",
        ),
        (
            "python: /lib64/libc.so.6: version `GLIBC_2.34' not found (required by python)",
            "python needs GLIBC_2.34, and /lib64/libc.so.6",
        ),
    ],
)
def test_a_failed_start_is_explained(text, words):
    assert words in explain_start(text, "python")


def test_an_unknown_failure_gets_no_guess():
    assert explain_start("job 14001 was cancelled with exit code 126", "python") == ""
    broken_setup = "No module named 'conda'\npool: this setup line failed (exit code 1): conda init"
    assert explain_start(broken_setup, "python") == ""
