"""The Slurm schedulers against real Slurm: two nodes, each with 8 CPUs, 16000 MB and 2 GPUs."""

import os
import re
import signal
import subprocess

import pytest

from pool._common.errors import ConfigError, SchedulerError
from pool._config import Size, resolve
from pool._schedulers import plan, sizing
from pool._schedulers.commands import read_notices
from pool._schedulers.slurm.capacity import has_nodes_out_of_service
from tests.cluster.commands import ask, state_of
from tests.schedulers.jobs import AWKWARD, is_alive, job_starter, until

pytestmark = pytest.mark.cluster


def cpus(reports):
    return [int(report["env"]["SLURM_CPUS_ON_NODE"]) for report in reports]


def gpus(reports):
    return [report["gpus"] for report in reports]


@pytest.fixture
def start(occupy, tmp_path):
    with job_starter(tmp_path) as start:
        yield start


@pytest.mark.parametrize(
    ("workers", "options", "placed", "held_cpus", "held_gpus"),
    [
        (8, {"gpus_per_node": 1}, [8], [8], [1]),
        (8, {"gpus_per_node": 2}, [8], [8], [2]),
        (9, {"gpus_per_node": 1}, [8, 1], [8, 1], [1, 1]),
        (8, {"nodes": 2}, [4, 4], [4, 4], [0, 0]),
        (3, {"cores_per_worker": 3}, [2, 1], [6, 3], [0, 0]),
        (3, {"gpus_per_worker": 1}, [2, 1], [2, 1], [2, 1]),
        (4, {"gpus_per_worker": 1}, [2, 2], [2, 2], [2, 2]),
        (3, {"gpus_per_worker": 1, "nodes": 2}, [2, 1], [2, 2], [2, 2]),
        (2, {"gpus_per_worker": 1, "gpus_per_node": 1}, [1, 1], [1, 1], [1, 1]),
        (2, {"scheduler_args": "--gres=gpu:2 --comment='a b'"}, [2], [2], [2]),
    ],
)
def test_one_supervisor_holds_each_nodes_grant(
    start, workers, options, placed, held_cpus, held_gpus
):
    reports = start("cluster", workers, **options).reports()
    assert [report["node"] for report in reports] == list(range(len(placed)))
    assert all(report["workers_per_node"] == placed for report in reports)
    assert all(report["host"] == report["env"]["SLURMD_NODENAME"] for report in reports)
    assert (cpus(reports), gpus(reports)) == (held_cpus, held_gpus)
    # With one of these, Slurm 25.11 and later would give the supervisor one worker's GPUs.
    assert not any({"SLURM_TRES_BIND", "SLURM_GPU_BIND"} & {*report["env"]} for report in reports)


@pytest.mark.parametrize("count", [{"gpus_per_worker": 1}, {"gpus_per_node": 2}])
def test_a_gpu_model_chooses_the_node(start, count):
    job = start("slurm", "1:2", gpu_model="h100", scheduler_args="--gpu-bind=closest", **count)
    (report,) = job.reports()
    assert (report["host"], report["gpus"], report["workers_per_node"]) == ("node2", 2, [2])
    assert not {"SLURM_TRES_BIND", "SLURM_GPU_BIND"} & {*report["env"]}


def test_options_reach_slurm_and_stale_variables_do_not(start, monkeypatch):
    stale = {
        "SLURM_JOB_ID": "99999",
        "SLURM_NTASKS_PER_NODE": "1",
        "SLURM_MEM_PER_NODE": "99999",
        "SRUN_CPUS_PER_TASK": "1",
        "SLURM_GRES": "gpu:2",
        "SBATCH_TIMELIMIT": "1",
        "SBATCH_EXPORT": "NONE",
        "SQUEUE_PARTITION": "other",
        "SCANCEL_PARTITION": "other",
    }
    with monkeypatch.context() as patch:
        for name, value in stale.items():
            patch.setenv(name, value)
        patch.setenv("SLURM_MPI_TYPE", "pmi2")
        options = {"memory_per_worker": "3 GB", "cores_per_worker": 2, "time": "1:30:00"}
        job = start("slurm", 3, queue="main", account="lab", **options)
        assert cpus(job.reports()) == [6]
        assert job.reports()[0]["env"]["SLURM_MPI_TYPE"] == "pmi2"
        assert 5000 < job.status().seconds_left <= 5400
        assert "Account=lab" in ask("scontrol", "show", "job", job.id)
        assert "mem=9G" in ask("scontrol", "show", "step", f"{job.id}.0")
        job.cancel()
        assert job.ending() == "cancelled"


def test_text_stays_text_and_setup_runs_on_each_node(start, tmp_path):
    modules = tmp_path / "modules"
    modules.mkdir()
    (modules / "tool").write_text("#%Module\nsetenv TOOL loaded\n")
    setup = [f"module use {modules}", "module load tool", 'export SEEN="$SLURMD_NODENAME $TOOL"']
    job = start("slurm", 2, nodes=2, env={"TEXT": AWKWARD}, setup=setup)
    for report in job.reports():
        assert report["env"]["TEXT"] == AWKWARD
        assert report["env"]["SEEN"] == f"{report['host']} loaded"
        assert report["cwd"] == str(job.request.cwd)
    until(lambda: job.log().count("to stdout") == job.log().count("to stderr") == 2)


def test_the_printed_script_can_be_submitted_as_it_is(start):
    job = start("slurm", 3, gpus_per_node=1)
    job.reports()
    job.cancel()
    script = job.scheduler.script(job.request)
    job.id = subprocess.check_output(["sbatch", "--parsable"], input=script, text=True).strip()
    until(lambda: job.log().count("to stdout") == 2)
    assert (cpus(job.reports()), gpus(job.reports())) == ([3, 3], [1, 1])


@pytest.mark.parametrize(
    ("line", "node"),
    [("module load nothing", "node[12]"), ('[ "$SLURMD_NODENAME" = node1 ]', "node2")],
)
def test_a_failing_setup_line_on_any_node_ends_the_job(start, line, node):
    job = start("slurm", 2, nodes=2, setup=line)
    assert re.fullmatch(f"exit code 1 on {node}", job.ending())
    assert f"setup line failed (exit code 1): {line}" in job.log()


def test_a_failure_in_one_of_several_steps_ends_the_job(start):
    job = start("slurm", 3, gpus_per_worker=1, setup='[ "$SLURMD_NODENAME" = node1 ]')
    assert job.ending() == "exit code 1 on node2"
    assert "setup line failed" in job.log()


@pytest.mark.parametrize(("code", "ending"), [("0", "exit code 0"), ("3", "exit code 3 on node1")])
def test_the_exit_code_is_reported(start, code, ending):
    assert start("slurm", 1, code).ending() == ending


def test_a_python_that_only_the_job_can_look_for_is_named_in_its_log(start):
    job = start("slurm", 1, setup="true", python="/no/such python")
    assert job.ending() == "exit code 127 on node1"
    assert "/no/such python: No such file" in job.log()


def test_a_killed_supervisor_is_told_from_a_cancelled_job(start):
    job = start("slurm", 2, nodes=2)
    os.kill(job.reports()[1]["pid"], signal.SIGKILL)
    assert job.ending() == "killed by SIGKILL on node2"


def test_cancel_works_from_another_process_and_lets_supervisors_tidy_up(start):
    job = start("slurm", 2, nodes=2)
    reports = job.reports()
    job.call_from_another_process("cancel")
    assert job.ending() == "cancelled"
    until(lambda: not any(is_alive(report["pid"]) for report in reports))
    assert job.terminated() == 2


def test_cancelled_is_known_while_the_job_is_completing(start):
    job = start("slurm", 1, "stubborn")
    job.reports()
    ask("scancel", job.id)
    assert state_of(job.id) == "COMPLETING"
    assert job.status().reason == "cancelled"


def test_time_limit(start):
    job = start("slurm", 1, time="10m")
    job.reports()
    ask("scontrol", "update", f"job={job.id}", "EndTime=now+1")
    assert job.ending(seconds=90) == "time limit"  # Slurm looks every 30 s


def test_node_failure(start):
    job = start("slurm", 2, nodes=2)
    job.reports()
    try:
        ask("scontrol", "update", "node=node2", "state=down", "reason=test")
        assert job.ending() == "node failure"
    finally:
        ask("scontrol", "update", "node=node2", "state=resume")
        until(lambda: ask("sinfo", "-h", "-o", "%t") == "idle", 60)


def test_queued_held_and_suspended(start, occupy):
    other = occupy("-n", "16")
    job = start("slurm", 1)
    until(lambda: job.status().reason.endswith("to become free (Resources)"))
    assert (job.status().state, job.status().hopeless) == ("queued", False)
    ask("scontrol", "uhold", job.id)
    assert job.status().state == "held"
    ask("scontrol", "release", job.id)
    ask("scancel", other)
    job.reports()
    ask("scontrol", "suspend", job.id)
    assert job.status().state == "suspended"
    ask("scontrol", "resume", job.id)


@pytest.fixture
def one_node_a_job(slurm):
    ask("scontrol", "update", "partition=main", "MaxNodes=1")
    yield
    ask("scontrol", "update", "partition=main", "MaxNodes=UNLIMITED")


def test_a_drained_node_is_waited_for_and_not_counted(start):
    assert not has_nodes_out_of_service("main", None)
    ask("scontrol", "update", "node=node2", "state=drain", "reason=test")
    try:
        assert has_nodes_out_of_service("main", None)
        assert plan(resolve("slurm", "1:64", {})).options.workers == Size(8, 8)
        job = start("slurm", 2, nodes=2)
        until(lambda: "down" in job.status().reason)
        assert not job.status().hopeless
    finally:
        ask("scontrol", "update", "node=node2", "state=resume")
    assert len(job.reports()) == 2


def test_a_log_that_the_node_cannot_write_names_the_state_folder(start, occupy):
    other = occupy("-n", "16")
    job = start("slurm", 1)
    job.request.log.symlink_to("/proc/not-even-for-root")
    ask("scancel", other)
    assert re.match("Slurm could not start it .* set POOL_STATE_DIR", job.ending())


@pytest.mark.parametrize(
    ("workers", "options", "words"),
    [
        (1, {"time": "2d"}, "48h, but the queue main allows 24h; lower --time"),
        (2, {"nodes": 2}, "2 nodes, but the queue main allows 1"),
    ],
)
def test_jobs_that_can_never_start_are_hopeless(one_node_a_job, start, workers, options, words):
    job = start("slurm", workers, **options)
    until(lambda: job.status().hopeless)
    assert words in job.status().reason
    job.cancel()
    assert job.ending() == "cancelled"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gpus_per_node": 3}, "not available.*fewer GPUs"),
        ({"memory_per_worker": "99G"}, "Memory specification.*fewer GPUs, cores or memory"),
        ({"cores_per_worker": 17}, "fewer GPUs, cores or memory"),
        ({"gpus_per_node": 1, "gpu_model": "v100"}, "another --queue or --gpu-model"),
        ({"scheduler_args": "-M other"}, "'other' can't be reached.*sacctmgr list clusters"),
        ({"queue": "nope"}, "invalid partition specified: nope.*Check --queue"),
        ({"scheduler_args": "--nope"}, "--nope.*Check --scheduler-args"),
        ({"scheduler_args": "--comment"}, "Check --scheduler-args"),
    ],
)
def test_a_refusal_gives_slurms_words_and_advice(start, options, message):
    with pytest.raises(SchedulerError, match=re.compile(message, re.S)):
        start("slurm", 1, **options)


def test_a_forgotten_job_has_ended(start):
    job = start("slurm", 1, "0")
    job.ending()
    job.id = "99999"
    assert job.status().state == "ended"


def test_a_range_takes_what_is_free(occupy):
    def taken(size, **options):
        return plan(resolve("slurm", size, options)).options.workers.minimum

    assert (taken("2:64"), taken("2:5")) == (16, 5)
    occupy("-N1", "-n5", "--gres=gpu:a100:2")
    assert taken("2:64") == 11
    assert taken("12:64") == 12
    assert taken("1:64", nodes=2) == 6
    assert taken("1:64", cores_per_worker=2) == 5
    assert taken("1:64", gpus_per_node=1) == 8
    assert taken("1:64", gpus_per_worker=1) == 2
    assert taken("1:64", gpus_per_worker=1, gpu_model="a100") == 1  # the minimum: none is free
    assert taken("1:64", gpus_per_worker=1, gpu_model="h100") == 2
    assert taken("1:64", memory_per_worker="7000M") == 3


@pytest.mark.parametrize(
    ("size", "each", "expected"), [("1:8", 1, 2), ("1:8", 2, 1), (None, 1, 2), ("3:8", 1, 3)]
)
def test_a_local_range_stops_at_the_hosts_gpus(slurm, monkeypatch, size, each, expected):
    monkeypatch.setattr(sizing, "usable_cores", lambda: 6)
    planned = plan(resolve("local", size, {"gpus_per_worker": each}))
    assert planned.options.workers == Size(expected, expected)


def test_a_pool_in_an_allocation_uses_it_and_leaves_it_running(start, enter):
    allocation = enter("-N2", "-n8", "--gres=gpu:1")
    # As when the notebook is itself a step, holding every CPU.
    notebook = subprocess.Popen(["srun", "-N2", "--whole", "sleep", "300"])
    until(lambda: f"{allocation}.0" in ask("squeue", "-hs"))
    job = start("cluster", None)
    assert f"Using Slurm job {allocation}" in job.plan.notes[0]
    assert (job.id, job.plan.options.workers) == (allocation, Size(8, 8))
    reports = job.reports()
    assert (reports[0]["workers_per_node"], cpus(reports), gpus(reports)) == (
        [7, 1],
        [7, 1],
        [1, 1],
    )
    assert job.call_from_another_process("status").state == "running"
    job.call_from_another_process("cancel")
    job.ending()
    assert job.terminated() == 2
    assert state_of(allocation) == "RUNNING"
    assert notebook.poll() is None
    notebook.terminate()
    notebook.wait()


@pytest.mark.parametrize(
    ("flags", "workers", "options", "held_gpus"),
    [
        ("-n3 --gpus-per-task=1", 3, {"gpus_per_worker": 1}, [2, 1]),
        ("-n3 --gpus=3", "1:9", {}, [2, 1]),
        ("-n3 --gpus=3", 2, {"gpus_per_node": 2}, [2]),
        ("-n3 --gpus=3", 3, {"gpus_per_node": 1}, [1, 1]),
        ("-n4 --gpus-per-task=1", 4, {}, [2, 2]),
        ("-n4 --gres=gpu:2", 4, {"gpus_per_node": 1}, [1]),
        ("-n4 --gres=gpu:2", 4, {"gpus_per_node": 0}, [0]),
        ("-n2 --gres=gpu:h100:2", 2, {"gpu_model": "h100"}, [2]),
        ("-N2 --ntasks-per-node=2", 2, {"nodes": 1}, [0]),
    ],
)
def test_gpus_in_an_allocation(start, enter, flags, workers, options, held_gpus):
    enter(*flags.split())
    job = start("slurm", workers, **options)
    assert gpus(job.reports()) == held_gpus
    assert read_notices(job.request) == []


def test_two_pools_in_an_allocation_end_separately(start, enter):
    enter("-n2")
    first, second = start("slurm", 2, "stubborn"), start("slurm", 2, time="10m")
    (stubborn,), (survivor,) = first.reports(), second.reports()
    first.cancel()
    until(lambda: not is_alive(stubborn["pid"]) and not is_alive(stubborn["child"]))
    assert first.ending() == "cancelled"
    assert is_alive(survivor["pid"])
    assert 500 < second.status().seconds_left <= 600


def test_failures_in_an_allocation(start, enter):
    allocation = enter("-N2", "-n2")
    job = start("slurm", 2, setup='[ "$SLURMD_NODENAME" = node1 ]')
    assert job.ending() == "exit code 1 on node2"
    job = start("slurm", 2)
    job.reports()
    ask("scancel", allocation)
    assert job.ending().startswith("cancelled")
    job.cancel()  # while Slurm is still clearing up its step


def test_what_an_allocation_cannot_give_is_refused(enter, monkeypatch):
    allocation = enter("-n2", "--gres=gpu:1", "-t5")
    for workers, options in [
        (3, {}),
        (2, {"nodes": 2}),
        (1, {"gpus_per_node": 2}),
        (2, {"gpus_per_worker": 1}),
        (1, {"memory_per_worker": "3G"}),
    ]:
        with pytest.raises(ConfigError, match=f"job {allocation}, which has 2 CPUs, 1 GPU"):
            plan(resolve("cluster", workers, options))
    with pytest.raises(ConfigError, match="--queue"):
        plan(resolve("slurm", 1, {"queue": "other"}))
    with pytest.raises(ConfigError, match="cannot change to suit --gpu-model"):
        plan(resolve("slurm", 1, {"gpu_model": "v100"}))
    notes = plan(resolve("cluster", 1, {"queue": "other", "time": "1h"})).notes
    assert "not applied: --queue" in notes[0]
    assert "ends with that job" in notes[1]
    monkeypatch.setenv("SLURM_JOB_ID", "")  # the way out that the errors give
    assert plan(resolve("cluster", 3, {})).options.scheduler == "slurm"


def test_an_ended_allocation_is_not_used(enter):
    ask("scancel", enter("-n1"))
    assert plan(resolve("cluster", 3, {})).options.scheduler == "slurm"
