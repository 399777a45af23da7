"""`doctor env TARGET` on real modules, libraries and programs that fail for real."""

import json
import os
import platform
import subprocess
import sys

import psutil
import pytest

import pool
from tests.doctor.environment import builds
from tests.doctor.environment.builds import only_finding
from tests.support import is_running, until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="builds with gcc")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    here = tmp_path / "mes données"
    here.mkdir()
    monkeypatch.chdir(here)
    monkeypatch.syspath_prepend(here)
    return here


def finding(target):
    return only_finding(pool.doctor("env", target))


def test_every_missing_library_is_named_though_the_loader_stops_at_one(folder):
    first = builds.library(folder / "lib/libfirst.so.1", "first")
    second = builds.library(folder / "lib/libsecond.so.2", "second")
    compiled = builds.module(folder, "fast", "first", first, second)
    # As NumPy and CuPy do.
    (folder / "wrapper.py").write_text(
        "try:\n import fast\nexcept ImportError as e:\n raise ImportError('read the FAQ') from e"
    )
    solver = builds.program(folder / "solver", "first", first, second)
    for target, file in {"wrapper": compiled, "./fast.so": compiled, solver: solver}.items():
        found = finding(target)
        assert (
            found["summary"]
            == "the shared libraries libfirst.so.1 and libsecond.so.2 cannot be found"
        )
        assert f"libsecond.so.2 is needed by {file}" in found["evidence"]


def test_names_that_a_package_tries_in_turn_are_not_all_demanded(folder):
    # As mpi4py does.
    (folder / "seeker.py").write_text(
        "import ctypes\nerrors = []\n"
        "for name in ('/absent/libany.so.1', 'libany.so.1', 'libany.so.2'):\n"
        " try: ctypes.CDLL(name)\n except OSError as error: errors.append(str(error))\n"
        "raise RuntimeError('\\n'.join(errors))"
    )
    found = finding("seeker")
    assert "one of the shared libraries libany.so.1 and libany.so.2," in found["summary"]
    assert found["fix"].startswith("install one of them")
    assert not any("needed by" in line for line in found["evidence"])


def test_a_library_path_set_too_late_does_not_pass_for_a_cure(folder, monkeypatch):
    needed = builds.library(folder / "lib/liblate.so", "late")
    builds.module(folder, "late_module", "late", needed)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(needed.parent))
    with pytest.raises(ImportError, match="liblate"):
        __import__("late_module")
    found = finding("late_module")
    assert any("changed after Python started" in line for line in found["evidence"])
    assert f"--env 'LD_LIBRARY_PATH={needed.parent}" in found["fix"]
    assert pool.doctor("env", builds.program(folder / "solver", "late", needed)).ok


def test_a_glibc_that_is_too_old(folder):
    newer = builds.versioned_library(folder / "newer/libc.so.6", "novelty", "GLIBC_2.99")
    builds.module(folder, "modern", "novelty", newer)
    builds.program(folder / "tool", "novelty", "-nostdlib", "-Wl,-e,main", newer)
    for target in ("modern", "tool"):
        found = finding(target)
        assert found["summary"] == f"it needs glibc 2.99, and the host has {platform.libc_ver()[1]}"


def test_a_cxx_library_that_is_too_old_and_a_missing_symbol(folder):
    newer = builds.versioned_library(folder / "newer/libstdc++.so.6", "novelty", "GLIBCXX_3.4.99")
    builds.module(folder, "modern", "novelty", newer)
    assert "GLIBCXX_3.4.99, which the host's libstdc++.so.6" in finding("modern")["summary"]
    builds.module(folder, "loose", "nowhere_defined")
    assert "no library on the host has nowhere_defined" in finding("loose")["summary"]


@pytest.mark.parametrize(
    ("source", "cause", "words"),
    [
        ("import absent_part", "missing-module", "it imports absent_part"),
        ("import json.gone", "missing-module", "json is installed, but has no module gone"),
        ("import ctypes\nctypes.CDLL('libabsent.so.3')", "missing-library", "libabsent.so.3"),
        ("\n1 / 0", "raises", "odd.py, line 2"),
        ("def", "raises", "SyntaxError"),
        ("raise SystemExit(0)", "raises", "SystemExit"),
        ("import os\nos._exit(0)", "exits", "status 0"),
        ("import ctypes\n\nctypes.string_at(0)", "crashes", "odd.py, line 3"),
        ("from os import absent_name", "raises", "absent_name"),
        ("import os\nos.kill(os.getpid(), 4)", "cpu-too-old", "SIGILL"),
        ("input('Accept the licence? ')", "prompts", "Accept the licence?"),
        ("import getpass\ngetpass.getpass()", "prompts", "odd.py, line 2"),
    ],
)
def test_a_module_that_misbehaves(folder, source, cause, words):
    (folder / "odd.py").write_text(source)
    report = pool.doctor("env", "odd")
    assert (only_finding(report)["cause"], report.ok) == (cause, False)
    assert words in str(report)
    assert "odd" not in sys.modules


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("#!/bin/sh\r\necho\r\n", "windows-line-endings"),
        ("#!/opt/absent/python\n", "missing-interpreter"),
        ("#!/usr/bin/env absent-shell\n", "missing-interpreter"),
        ("#!/usr/bin/env -S A=1 absent-shell -e\n", "missing-interpreter"),
        ("#!/usr/bin/env -S sh -e\nexit 2", "starts"),
        ("\x7fELF but no more", "wrong-format"),
        ("#!/bin/sh\nprintf 'Continue [y/n]? '; read answer", "prompts"),
        ("#!/bin/sh\nkill -SEGV $$", "crashes"),
        ("#!/bin/sh\nabsent-helper", "exits"),
        ("#!/bin/sh\necho 'usage: tool [FILE]'; exit 2", "starts"),
    ],
)
def test_a_program_that_misbehaves(folder, text, cause):
    report = pool.doctor("env", builds.script(folder / "tool", text))
    assert (only_finding(report)["cause"], report.ok) == (cause, cause == "starts")


def test_how_a_target_is_read(folder):
    builds.script(folder / "my tool", '#!/bin/sh\necho "$@" > given; [ "$1" != --bad ]')
    assert pool.doctor("env", "./my tool").ok
    assert (folder / "given").read_text() == "--version\n"
    assert finding("'./my tool' --bad 'a b'")["cause"] == "exits"
    assert (folder / "given").read_text() == "--bad a b\n"
    (folder / "my tool").chmod(0o644)
    assert finding("./my tool")["cause"] == "not-executable"

    (folder / "helper.py").write_text("__version__ = '1.5'")
    assert str(pool.doctor("env", "helper.py")).endswith("the module helper 1.5 can be imported.")
    (folder / "true").mkdir()  # importable, as any folder is
    assert "the program true can be started" in str(pool.doctor("env", "true"))
    assert finding("numpi")["summary"] == "there is no module or program numpi"
    assert finding("json.loads")["fix"].startswith("check the spelling, and name a module")
    assert "`sklearn`" in finding("scikit-learn")["fix"]
    for wrong in ("", "a\nb", "x" * 5000, os):
        with pytest.raises(pool.ConfigError):
            pool.doctor("env", wrong)


def test_a_target_that_hangs_and_floods_is_ended_with_its_children(folder, monkeypatch):
    builds.script(folder / "tool", "#!/bin/sh\nsleep 300 & echo $! > pid; exec yes")
    pid = folder / "pid"
    for seconds in (0.5, 2, 8, 32):  # on a loaded machine, the limit can pass before it has begun
        monkeypatch.setenv("POOL_PROBE_TIMEOUT", str(seconds))
        found = finding("./tool")
        if pid.exists() and pid.read_text():
            break
    assert found["cause"] == "hangs"
    sleeper = int(pid.read_text())
    left = [process for process in psutil.process_iter() if process.pid == sleeper]
    until(lambda: not any(map(is_running, left)), "its child to end")


def test_nothing_is_left_when_the_doctor_itself_is_killed(folder):
    builds.script(folder / "tool", "#!/bin/sh\necho $$ > pid; exec sleep 300")
    pid = folder / "pid"
    with subprocess.Popen([sys.executable, "-m", "pool", "doctor", "env", "./tool"]) as doctor:
        until(lambda: pid.exists() and pid.read_text(), "the program to start", 60)
        sleeper = psutil.Process(int(pid.read_text()))
        doctor.kill()
    until(lambda: not is_running(sleeper), "the program to end", 30)


def test_no_form_of_a_report_shows_a_secret_or_runs_a_targets_markup(folder, monkeypatch):
    secrets = {
        "API_TOKEN": "hunter2",
        "INNOCENT": "s3cr3t/value+1",
        "PEM": "line-one-x\nline-two-y",
    }
    for name, value in secrets.items():
        monkeypatch.setenv(name, value)
    words = f"' '.join(os.environ[n] for n in {list(secrets)}) + ' <b>\\x1b[2J https://me:pw9@db'"
    (folder / "leaky.py").write_text(f"import os\nw = {words}\nprint(w)\nraise KeyError(w)")
    for report in (pool.doctor("env"), pool.doctor("env", "leaky")):
        shown = str(report) + report._repr_html_() + json.dumps(report.to_dict())
        for piece in ("hunter2", "s3cr3t", "line-one", "line-two", "pw9", "\x1b"):
            assert piece not in shown
    assert "$API_TOKEN $INNOCENT" in str(report)
    assert "&lt;b&gt;" in report._repr_html_()


def test_the_command(folder):
    def run(*words):
        command = [os.path.join(os.path.dirname(sys.executable), "pool"), "doctor", *words]
        return subprocess.run(command, capture_output=True, text=True, timeout=100)

    healthy = run("env", "--json")
    data = json.loads(healthy.stdout)
    assert (healthy.returncode, data["schema"], data["topic"]) == (0, 1, "env")
    assert data["groups"][0]["facts"]["packages"]["jupyter-pool"] == pool.__version__
    (folder / "broken.py").write_text("import absent_part")
    failed = run("env", "broken")
    assert (failed.returncode, "it imports absent_part" in failed.stdout) == (1, True)
    for words, message in {
        ("gpu", "numpy"): "Only `doctor env`",
        ("env", "--save", "f"): "--json",
    }.items():
        wrong = run(*words)
        assert (wrong.returncode, message in wrong.stderr) == (2, True)
