"""Runs that were recorded earlier."""

import json
import os
import socket
import subprocess
import sys

from tests.batch.commands import jobs
from tests.notebooks import write_notebook

# As the first release wrote them. Every later one must read these, so never edit them.
RUN = {
    "name": "old-0a1b2c",
    "input": "/data/in.ipynb",
    "output": "/data/out.ipynb",
    "cwd": "/data",
    "kernel": "python3",
    "parameters": {"n": "3"},
    "profile": None,
    "flags": {},
    "sweep": None,
    "after": [],
    "options": {"profile": "slurm", "scheduler": "slurm", "workers": {"minimum": 2, "maximum": 2}},
    "python": "/usr/bin/python3",
    "job_id": "17",
    "host": "login1",
    "pid": 1234,
    "created": 1798234000.0,
    "format": 1,
}
PROGRESS = {"state": "failed", "detail": "in cell 2 of 3", "error": "KeyError: 'x'", "format": 1}


def record(project, progress=PROGRESS, **changes):
    run = RUN | changes
    folder = project / "state" / "runs" / run["name"]
    folder.mkdir(parents=True)
    (folder / "run.json").write_text(json.dumps(run))
    (folder / "progress.json").write_text(json.dumps(progress))
    return folder


def test_the_first_format_is_read(project, cli):
    record(project)
    row = cli("jobs").out.splitlines()[-1]
    assert all(text in row for text in ("old-0a1b2c", "failed", "Slurm job 17", "n=3"))
    assert cli("wait", "old-0a1b2c") == (
        1,
        "",
        "old-0a1b2c failed in cell 2 of 3.\nKeyError: 'x'\n",
    )


def test_newer_and_damaged_records_are_explained_and_hide_no_others(project, cli):
    record(project)
    record(project, name="newer", format=99)
    (record(project, name="broken") / "run.json").write_text("{")
    assert "Upgrade" in cli("wait", "newer").err
    assert "is damaged" in cli("logs", "broken").err
    assert "`pool jobs` shows yours" in cli("cancel", "../pools").err
    assert [run["name"] for run in jobs(cli)] == ["old-0a1b2c"]


def test_a_run_whose_command_was_killed_is_not_waited_for(project, cli):
    with subprocess.Popen([sys.executable, "-c", ""]) as gone:
        pass
    running = {"state": "running", "detail": "cell 2 of 3", "format": 1}
    record(project, running, options=None, job_id=None, host=socket.gethostname(), pid=gone.pid)
    waited = cli("wait")
    assert waited.code == 1
    assert "failed in cell 2 of 3: the command that started it was killed" in waited.err


def test_a_silent_scheduler_does_not_fail_a_run(project, cli):
    folder = record(project, {"state": "running", "detail": "cell 2 of 3", "format": 1})
    (run,) = jobs(cli)  # no squeue is on the PATH
    assert run["state"] == "running"
    assert "Slurm does not answer" in run["detail"]
    (folder / "progress.json").write_text(json.dumps({"state": "finished", "format": 1}))
    assert cli("wait").code == 0


def test_jobs_shows_the_runs_that_ended_last(project, cli):
    record(project, name="long", created=1.0)
    for number in range(20):
        os.utime(record(project, name=f"short-{number:02}") / "progress.json", (number, number))
    listing = cli("jobs").out
    assert ("long" in listing, "short-00" in listing, "short-01" in listing) == (True, False, True)


def test_only_runs_that_ended_long_ago_are_forgotten(project, cli):
    queued = {"state": "queued", "format": 1}
    folders = [record(project), record(project, queued, name="queued", job_id=None)]
    for folder in folders:
        os.utime(folder, (0, 0))
    folders.append(record(project, name="recent"))
    write_notebook(project / "in.ipynb", "1")
    cli("submit", "in.ipynb", "out.ipynb", "--python", "/bin/false")
    assert [folder.exists() for folder in folders] == [False, True, True]
