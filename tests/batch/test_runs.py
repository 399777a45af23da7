"""Whole runs, with real kernels and pools."""

import json
import os
import signal
import stat
import sys

import psutil
import pytest

from tests.batch.commands import (
    GATED,
    PATIENCE,
    by_worker,
    jobs,
    outputs,
    parameterised,
    pool_command,
    started,
)
from tests.notebooks import write_notebook
from tests.support import descendants, is_running, until

SLEEP = "import time\nprint('asleep', flush=True)\ntime.sleep(600)"


def test_run_overrides_the_open_line_and_fails_with_the_workers_error(project, cli):
    parameterised(
        project / "in.ipynb",
        "word = 'default'",
        "%load_ext pool\n%pool open slurm 64 --gpus-per-node 2 --time 2h",
        GATED,
        "print('[0] after the gate')",  # the notebook's own line, which only looks like a worker's
        "%%spmd\nif spmd.rank == 1: raise ValueError(word.upper())",
        "print('never' + ' reached')",
    )
    word = """it's "$(odd)" {text}"""
    words = ["in.ipynb", "out.ipynb", "-p", "word", word, "--profile", "local", "--workers", "2"]
    with started(project / "console", "run", *words) as (process, shows):
        shows("before the gate, worker 1")
        assert [(run["state"], run["detail"]) for run in jobs(cli)] == [("running", "cell 4 of 7")]
        assert "is saving to" in cli("run", *words).err
        processes = descendants(process.pid)
        (project / "go").touch()
        assert process.wait(PATIENCE) == 1
    console, saved = (project / "console").read_text(), outputs(project / "out.ipynb")
    assert by_worker(console) == [
        (0, "after the gate"),
        (0, "after the gate"),
        (0, "before the gate, worker 0"),
        (1, "after the gate"),
        (1, "before the gate, worker 1"),
    ]
    for text in (console, saved):
        assert "%pool open local 2" in text
        assert "not applied: --gpus-per-node, --time" in text
        assert f"Worker 1 raised ValueError: {word.upper()}" in text
        assert "never reached" not in text
    assert "[0-1] after the gate" in saved
    assert cli("logs", jobs(cli)[0]["name"], 1).out.startswith("[1] before the gate, worker 1\n")
    until(lambda: not any(map(is_running, processes)), "the kernel and the pool to end")


@pytest.mark.slow
def test_a_submitted_sweep_outlives_its_command_and_can_be_followed_and_cancelled(project, cli):
    source = "import pool\npool.open('cluster', n, time='1h')\n%load_ext pool"
    notebook = parameterised(project / "in.ipynb", "n = 64", source, GATED)
    submitted = pool_command("submit", "in.ipynb", "out/{n}.ipynb", "--sweep", "n", "1,2")
    assert submitted.returncode == 0, submitted.stderr
    assert "No scheduler was found" in submitted.stderr
    sweep = submitted.stdout.strip()
    notebook.write_text("edited after submitting")
    with started(project / "console", "logs", "-f", f"{sweep}-1") as (follower, shows):
        shows("[0] before the gate, worker 0")
        first, second = jobs(cli, sweep)
        assert (first["state"], second["state"]) == ("running", "queued")
        assert cli("wait", sweep, "--timeout", "0.1s").code == 124
        runners = [psutil.Process(int(run["job_id"])) for run in (first, second)]
        processes = {*runners, *descendants(runners[0].pid)}
        assert cli("cancel", sweep).code == 0
        assert follower.wait(PATIENCE) == 1
    assert (project / "console").read_text().count("before the gate") == 1
    assert "[0] before the gate, worker 0" in outputs(project / "out" / "1.ipynb")
    assert not (project / "out" / "2.ipynb").exists()
    waited = cli("wait")
    assert waited.code == 1
    assert f"{sweep}-1 was cancelled in cell 4 of 4" in waited.err
    assert f"{sweep}-2 was cancelled before it began" in waited.err
    until(lambda: not any(map(is_running, processes)), "the runs to end")
    assert cli("list").out == "No pool is open.\n"
    folder = project / "state" / "runs" / f"{sweep}-1"
    assert {stat.S_IMODE(path.stat().st_mode) for path in (folder, folder.parent)} == {0o700}


@pytest.mark.slow
def test_a_sweep_goes_on_after_a_dead_kernel(project, cli):
    source = "import os\nif x < 0: os._exit(1)\nprint('twice', 2 * x)"
    parameterised(project / "in.ipynb", "x = 0.5", source)
    ran = pool_command("run", "in.ipynb", "out.ipynb", "--sweep", "x", "-1e-3,21")
    assert ran.returncode == 1
    assert "failed in cell 3 of 3.\nThe kernel died" in ran.stderr
    assert [run["state"] for run in jobs(cli)] == ["failed", "finished"]
    assert outputs(project / "out-x=-0.001.ipynb") == ""
    assert outputs(project / "out-x=21.ipynb") == ran.stdout == "twice 42\n"
    about = json.loads((project / "out-x=21.ipynb").read_text())["metadata"]["papermill"]
    assert about["parameters"] == {"x": 21}
    assert cli("wait", jobs(cli)[1]["name"]).code == 0
    # Its own earlier result may be replaced.
    assert cli("submit", "in.ipynb", "out-x=21.ipynb", "--dry-run").code == 0


def test_a_terminated_run_keeps_the_output_of_its_unfinished_cell(project, cli):
    write_notebook(project / "in.ipynb", SLEEP)
    with started(project / "console", "run", "in.ipynb", "out.ipynb") as (process, shows):
        shows("asleep")
        processes = descendants(process.pid)
        process.terminate()
        assert process.wait(PATIENCE) == 128 + signal.SIGTERM
    assert outputs(project / "out.ipynb").startswith("asleep\n")
    (run,) = jobs(cli)
    assert run["state"] == "cancelled"
    assert f"{run['name']} was cancelled in cell 1 of 1." in (project / "out.ipynb").read_text()
    until(lambda: not any(map(is_running, processes)), "the kernel to end")


def test_a_job_that_cannot_start_ends_the_wait_with_its_log(project, cli):
    write_notebook(project / "in.ipynb", "1")
    waited = cli("submit", "in.ipynb", "out.ipynb", "--python", "/bin/false", "--wait")
    assert waited.code == 1
    assert "failed before it began: exit code 1" in waited.err
    assert not (project / "out.ipynb").exists()


def test_a_cancelled_block_gets_its_grace(project, cli):
    block = """%%spmd
import time
try:
    print("working")
    time.sleep(600)
finally:
    time.sleep(6.5)  # longer than a kernel is given to stop
    print("cleaned up")"""
    write_notebook(project / "in.ipynb", "%load_ext pool\n%pool open 1 --grace 60s", block)
    name = cli("submit", "in.ipynb", "out.ipynb").out.strip()
    with started(project / "console", "logs", "-f", name) as (follower, shows):
        shows("[0] working")
        assert cli("cancel", name).code == 0
        assert follower.wait(PATIENCE) == 1
    assert "[0] cleaned up" in (project / "console").read_text()


def test_a_python_that_only_the_wrapper_has_is_for_the_workers_alone(project, cli, monkeypatch):
    (project / "image").mkdir()
    (python := project / "image" / "own-python").write_text(
        f'#!/bin/sh\nIN_IMAGE=yes exec {sys.executable} "$@"'
    )
    python.chmod(0o700)
    monkeypatch.setenv("PATH", os.defpath)
    block = "%%spmd\nimport os\nprint(os.environ['IN_IMAGE'])"
    write_notebook(project / "in.ipynb", "%load_ext pool\n%pool open 1", block)
    wrapped = ("--python", "own-python", "--wrapper", f"env PATH={python.parent}:{os.defpath}")
    waited = cli("submit", "in.ipynb", "out.ipynb", "--profile", "local", *wrapped, "--wait")
    assert waited.code == 0, waited.err
    assert "[0] yes" in outputs(project / "out.ipynb")
