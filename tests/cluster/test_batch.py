"""Submitted notebooks and validation on real Slurm."""

# ruff: noqa: F401, F811  (fixtures are imported)

import pytest

import pool
from pool._state.runs import find_runs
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
from tests.batch.fixtures import cli, project
from tests.cluster.commands import ask, state_of
from tests.notebooks import write_notebook
from tests.support import until

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("slurm")]

WHERE = """%%spmd
print(word, os.environ["SLURM_JOB_ID"], spmd.host, spmd.gpu_count(), spmd.plus(1))"""


def test_a_parameterised_notebook_finishes_after_its_submitter_has_exited(project, cli):
    line = "%load_ext pool\n%pool open slurm $n --nodes 2 --gpus-per-node 1 --time 10m --queue main"
    parameterised(project / "in.ipynb", "n = 64\nword = 'default'", line, GATED, WHERE)
    submitted = pool_command("submit", "in.ipynb", "out.ipynb", "-p", "n", "3", "-p", "word", "hi")
    assert submitted.returncode == 0, submitted.stderr
    name = submitted.stdout.strip()
    job_id = jobs(cli, name)[0]["job_id"]
    with started(project / "console", "logs", "-f", name) as (follower, shows):
        shows("before the gate, worker 2")
        assert ask("squeue", "-h", "-o", "%i %D") == f"{job_id} 2"
        (project / "go").touch()
        assert follower.wait(PATIENCE) == 0
    expected = [
        (rank, line)
        for rank, host in enumerate(["node1", "node1", "node2"])
        for line in (
            "after the gate",
            f"before the gate, worker {rank}",
            f"hi {job_id} {host} 1 3",
        )
    ]
    assert by_worker((project / "console").read_text()) == expected
    assert by_worker(outputs(project / "out.ipynb")) == expected
    until(lambda: state_of(job_id) == "COMPLETED", "the job to end", PATIENCE)
    assert cli("list").out == "No pool is open.\n"


def test_a_job_cancelled_from_outside_keeps_its_partial_notebook(project, cli):
    write_notebook(project / "in.ipynb", "%load_ext pool\n%pool open 8\nprint('opened')", GATED)
    name = cli("submit", "in.ipynb", "out.ipynb", "--workers", "1", "--renew", "1").out.strip()
    with started(project / "console", "logs", "-f", name) as (follower, shows):
        shows("before the gate")
        ask("scancel", jobs(cli)[0]["job_id"])
        assert follower.wait(PATIENCE) == 1
    assert "cancelled" in (project / "console").read_text()
    assert "opened" in outputs(project / "out.ipynb")


def test_a_queued_sweep_is_jobs_of_its_own_even_from_inside_an_allocation(project, cli, enter):
    own = enter("--nodes=2", "--exclusive")
    parameterised(project / "in.ipynb", "n = 1", "%pool open cluster $n")
    sweep = cli("submit", "in.ipynb", "out.ipynb", "--sweep", "n", "2,5").out.strip()
    runs = jobs(cli, sweep)
    assert [run["state"] for run in runs] == ["queued", "queued"]
    assert [ask("squeue", "-h", "-j", run["job_id"], "-o", "%C") for run in runs] == ["2", "5"]
    assert cli("cancel", sweep).code == 0
    assert [state_of(run["job_id"]) for run in runs] == ["CANCELLED", "CANCELLED"]
    assert state_of(own) == "RUNNING"
    assert cli("wait", sweep).code == 1


def test_jobs_that_slurm_refuses_or_can_never_start(project, cli):
    write_notebook(project / "in.ipynb", "%pool open slurm 1")
    refused = cli("submit", "in.ipynb", "out.ipynb", "--queue", "nowhere")
    assert (refused.code, jobs(cli)) == (1, [])
    assert "Check --queue" in refused.err
    hopeless = cli("submit", "in.ipynb", "out.ipynb", "--time", "48h", "--wait")
    assert hopeless.code == 1
    assert "can never start" in hopeless.err


def test_validation_passes_with_gpus_and_blames_a_wrong_queue(no_pool):
    result = pool.validate("slurm", nodes=2, gpus_per_node=1)
    assert {stage.status for stage in result.stages} == {"passed"}, result
    assert "2 workers on node1, node2" in repr(result)
    wrong = pool.validate("slurm", queue="nowhere")
    assert [stage.status for stage in wrong.stages[:3]] == ["passed", "failed", "skipped"]
    assert "Check --queue" in repr(wrong)


def test_validation_explains_a_gpu_that_was_granted_and_then_hidden(no_pool):
    result = pool.validate("slurm", 1, gpus_per_node=1, setup="export CUDA_VISIBLE_DEVICES=")
    (failed,) = [stage for stage in result.stages if stage.status == "failed"]
    assert failed.name == "GPUs work"
    assert "CUDA_VISIBLE_DEVICES" in failed.detail


SIMULATION = """%%spmd
import time
state = spmd.restore(folder) or {"u": 0.0, "step": 0, "jobs": set()}
while state["step"] < steps:
    time.sleep(pause)
    state["u"] = 0.999 * state["u"] + spmd.plus(spmd.rng.random()) * spmd.rng.random()
    state["step"] += 1
    state["jobs"].add(os.environ["SLURM_JOB_ID"])
    spmd.checkpoint(folder, state, every="5s")"""


@pytest.mark.trial
@pytest.mark.timeout(600)
def test_a_simulation_that_outlives_two_jobs_equals_the_uninterrupted_one(project, cli):
    defaults = "folder = 'whole'\nsteps = 1900\npause = 0.0"
    opening = "import os\n%load_ext pool\n%pool open slurm 2 --seed 7 --time 1m"
    parameterised(project / "in.ipynb", defaults, opening, SIMULATION)
    whole = cli("submit", "in.ipynb", "whole.ipynb", "--save", "state", "--wait").out.strip()
    # Slurm looks at limits twice a minute, so two jobs last up to 180 s.
    slowly = ("-p", "folder", "cut", "-p", "pause", "0.1", "--renew", "3")
    cut = cli("submit", "in.ipynb", "cut.ipynb", "--save", "state", *slowly).out.strip()
    until(find_runs([cut])[0].ending, "the run to end with nobody asking about it", 500)
    assert cli("wait", cut).code == 0
    expected, found = (pool.results(name)[0]["state"] for name in (whole, cut))
    assert [own["u"].hex() for own in found] == [own["u"].hex() for own in expected]
    assert len(found[0]["jobs"]) > 2
    assert cli("list").out == "No pool is open.\n"
