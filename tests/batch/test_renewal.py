"""Runs that go on in further jobs, under stand-ins for Slurm's commands."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from pool._batch import states
from pool._state.runs import all_runs
from tests.batch.commands import PATIENCE, jobs, outputs, pool_command
from tests.notebooks import write_notebook
from tests.stand_ins.programs import Programs
from tests.support import until

TIMES_OUT = "TIMEOUT|0:00|0:15|main|1:00|1|1|TimeLimit|"
WAITS = "PENDING|1:00|0:0|main|1:00|1|1|Priority|"
RUNS = "RUNNING|0:50|0:0|main|1:00|1|1|None|"
# Stays in its cell in the first job only.
ONCE = """import os, time
print("in job", os.environ["SLURM_JOB_ID"], flush=True)
if os.environ["SLURM_JOB_ID"] == "1": time.sleep(600)"""


class Slurm(Programs):
    """Numbers its jobs from 1. A job runs only when the test starts it."""

    def __init__(self, folder, monkeypatch):
        monkeypatch.setenv("PATH", os.defpath)
        super().__init__(folder, monkeypatch)
        self.folder, self.processes = folder, []
        self.define(
            "sbatch",
            f"cd {folder}; id=$(grep -c ^sbatch calls); for script; do :; done\n"
            f'cp "$script" $id.sh; env >$id.env; echo "{WAITS}" >$id; echo $id',
        )
        self.define("squeue", f'cat {folder}/"$4"')
        self.answer("scancel")

    def lists(self, job, entry):
        (self.folder / "draft").write_text(entry)
        (self.folder / "draft").replace(self.folder / str(job))

    def start(self, job):
        self.lists(job, RUNS)
        own = os.environ | {"SLURM_JOB_ID": str(job), "TMPDIR_OF_JOB": str(job)}
        self.processes.append(subprocess.Popen(["bash", self.folder / f"{job}.sh"], env=own))
        return self.processes[-1]


@pytest.fixture
def stand_in(project, monkeypatch):
    slurm = Slurm(project / "bin", monkeypatch)
    yield slurm
    for process in slurm.processes:
        process.terminate()
        process.wait(PATIENCE)


@pytest.fixture
def submit(project, cli, stand_in):
    def submit(source="1", renew=2):
        write_notebook(project / "in.ipynb", source)
        done = cli("submit", "in.ipynb", "out.ipynb", "--profile", "slurm", "--renew", renew)
        assert done.code == 0, done.err
        return all_runs()[0]

    return submit


def _await_cell(run):
    until(lambda: run.console.exists() and "in job 1" in run.console.read_text(), "it", PATIENCE)


@pytest.mark.parametrize("entry", [TIMES_OUT, RUNS.replace("0:50", "0:00")])
def test_a_job_queues_its_own_successor(project, cli, stand_in, submit, entry):
    run, first = submit(ONCE), stand_in.start(1)
    _await_cell(run)
    stand_in.lists(1, entry)
    first.terminate()
    until(lambda: run.latest().job_id == "2", "the next job")
    assert "OF_JOB" not in (stand_in.folder / "2.env").read_text()
    stand_in.start(2)  # perhaps while the first one still saves
    assert cli("wait", run.name, "--timeout", "60s").code == 0
    first.wait(PATIENCE)
    assert outputs(project / "out.ipynb") == "in job 2\n"
    assert "lost its job" not in (project / "out.ipynb").read_text()
    assert cli("logs", run.name).out.splitlines()[:3] == [
        "in job 1",
        "Starting again from the first cell: Slurm job 2, 1 renewal left.",
        "in job 2",
    ]
    assert len(stand_in.calls("sbatch")) == 2
    assert not run.environment.exists()


def test_a_job_that_somebody_cancels_is_not_renewed(cli, stand_in, submit):
    run, first = submit(ONCE), stand_in.start(1)
    _await_cell(run)
    stand_in.lists(1, "CANCELLED|0:01|0:15|main|1:00|1|1|None|")
    first.terminate()
    first.wait(PATIENCE)
    assert (jobs(cli)[0]["state"], len(stand_in.calls("sbatch"))) == ("cancelled", 1)


def test_a_failing_cell_is_not_run_again(cli, stand_in, submit):
    submit("1 / 0")
    assert stand_in.start(1).wait(PATIENCE) == 1
    stand_in.lists(1, TIMES_OUT)
    assert (jobs(cli)[0]["state"], len(stand_in.calls("sbatch"))) == ("failed", 1)


def test_onlookers_renew_once_for_each_job_and_never_past_the_count(cli, stand_in, submit):
    run = submit()
    for job, entry in enumerate([TIMES_OUT, "PREEMPTED|0:30|0:0|main|1:00|1|1|None|"], 1):
        stand_in.lists(job, entry)
        with ThreadPoolExecutor(4) as onlookers:
            assert {own.state for own in onlookers.map(states.ask_about, [run] * 4)} == {"queued"}
        assert len(stand_in.calls("sbatch")) == job + 1
    assert "Slurm job 3, 0 renewals left" in cli("jobs").out
    stand_in.lists(3, TIMES_OUT)
    waited = cli("wait")
    assert waited.code == 1
    assert "time limit, with no renewals left" in waited.err
    assert len(stand_in.calls("sbatch")) == 3


def test_cancel_reaches_the_successor_and_keeps_it_from_running(project, cli, stand_in, submit):
    run = submit()
    stand_in.lists(1, TIMES_OUT)
    assert [(own["job_id"], own["renewals_left"]) for own in jobs(cli)] == [("2", 1)]
    assert "was cancelled between two of its jobs" in cli("cancel", run.name).out
    assert stand_in.calls("scancel") == ["scancel --quiet 2"]
    assert stand_in.start(2).wait(PATIENCE) == 1
    assert not (project / "out.ipynb").exists()


def test_a_refused_successor_ends_the_run_with_the_reason(cli, stand_in, submit):
    submit()
    stand_in.lists(1, TIMES_OUT)
    stand_in.answer("sbatch", errors="sbatch: error: Invalid account", code=1)
    waited = cli("wait")
    assert waited.code == 1
    assert "time limit, and its next job was not queued" in waited.err
    assert "Invalid account\nCheck --account" in waited.err


def test_a_renewal_whose_maker_was_killed_is_not_awaited_for_ever(cli, stand_in, submit):
    (claim := submit().folder / "job-2").mkdir()
    stand_in.lists(1, TIMES_OUT)
    assert jobs(cli)[0]["state"] == "queued"
    os.utime(claim, (0, 0))
    assert "Submit the notebook again" in cli("wait").err


def test_interrupting_an_onlooker_leaves_the_renewal_to_the_next(cli, stand_in, submit):
    submit()
    stand_in.lists(1, TIMES_OUT)
    stand_in.define("sbatch", "kill -INT $PPID; exec sleep 60")
    assert pool_command("wait").returncode == 130
    stand_in.answer("sbatch", "7\n")
    assert jobs(cli)[0]["job_id"] == "7"


def test_a_grace_that_the_notebook_computes_does_not_keep_it_from_the_queue(submit):
    assert submit("import pool\npool.open('slurm', 1, grace=choose())").job_id == "1"
