"""What needs no running Slurm, or what the testbed's Slurm cannot be made to do."""

import sys
from pathlib import Path

import pytest

from pool._common.errors import ConfigError, SchedulerError
from pool._config import resolve
from pool._schedulers import JobRequest, commands, get_scheduler
from pool._schedulers.slurm import client
from pool._schedulers.slurm.states import QueueEntry, interpret
from tests.schedulers.jobs import is_alive, until


def request_for(folder, **options):
    options = resolve("slurm", 4, options)
    return JobRequest("test", options, Path(folder), Path("/"), "python", ())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"nodes": 5}, "4 workers cannot fill 5 nodes"),
        ({"nodes": 2, "gpus_per_worker": 1, "gpus_per_node": 1}, "needs 2 GPUs on a node"),
        ({"scheduler_args": "-N2"}, "competes with --nodes"),
        ({"scheduler_args": "--time=5", "time": "1h"}, "its own option --time"),
        ({"scheduler_args": "--gres=gpu:1", "gpus_per_node": 2}, "--gres .* competes"),
        ({"scheduler_args": "--array=1-3"}, "--array .* Remove it"),
        ({"scheduler_args": "--out=log"}, "--out .* Remove it"),
        ({"scheduler_args": "qos=high"}, "must start with a flag"),
    ],
)
def test_contradictions_are_refused(options, message):
    with pytest.raises(ConfigError, match=message):
        get_scheduler("slurm").script(request_for("/pools/a", **options))


@pytest.mark.parametrize("folder", ["/a\nb", "/a\\b"])
def test_folders_that_slurm_would_misread_are_refused(folder):
    with pytest.raises(ConfigError, match="cannot write to"):
        get_scheduler("slurm").script(request_for(folder))


@pytest.mark.parametrize(
    ("gres", "count"),
    [
        ("(null)", 0),
        ("gpu:2(IDX:0,2)", 2),
        ("gpu:a100:4(S:0-1),gpu:1g.5gb:7,shard:16", 11),
        ("gpu:(null):0(IDX:N/A)", 0),
        ("gpumem:40", 0),
    ],
)
def test_counting_gpus(gres, count):
    assert client.count_gpus(gres) == count


@pytest.mark.parametrize(
    ("reason", "hopeless"),
    [
        ("QOSMaxGRESPerJob", True),
        ("AssocMaxWallDurationPerJobLimit", True),
        ("QOSMaxJobsPerUserLimit", False),
        ("AssocGrpCpuLimit", False),
        ("ReqNodeNotAvail, Reserved for maintenance", False),
        ("SomethingNew", False),
    ],
)
def test_only_limits_on_the_job_itself_are_hopeless(reason, hopeless, tmp_path):
    status = interpret(QueueEntry("PENDING", "5:00", "0", reason), tmp_path / "log")
    assert (status.state, status.hopeless) == ("queued", hopeless)
    assert status.reason.endswith(f" ({reason})")


def test_a_job_in_two_queues_may_start_in_the_other(tmp_path):
    report = QueueEntry("PENDING", "5:00", "0", "PartitionTimeLimit", queue="short")
    assert interpret(report, tmp_path / "log").hopeless
    assert not interpret(report._replace(queue="short,long"), tmp_path / "log").hopeless


def test_out_of_memory_is_read_from_the_state_or_the_log(tmp_path):
    log = tmp_path / "log"
    assert (
        interpret(QueueEntry("OUT_OF_MEMORY", "0:00", "253", "None"), log).reason == "out of memory"
    )
    log.write_text("slurmstepd: error: Detected 1 oom-kill event(s) in StepId=7.0.\n")
    assert interpret(QueueEntry("COMPLETING", "0:00", "256", "None"), log).reason == "out of memory"


def test_a_failed_command_reports_its_output():
    with pytest.raises(SchedulerError, match="exit code 4:\nout\nerr"):
        commands.run(["/bin/sh", "-c", "echo out; echo err >&2; exit 4"], {})


def test_a_silent_command_is_ended_where_there_are_no_process_groups(monkeypatch):
    monkeypatch.delattr("os.killpg")
    monkeypatch.setattr(commands, "TIMEOUT_SECONDS", 0.1)
    with pytest.raises(SchedulerError, match="gave no answer"):
        commands.run([sys.executable, "-c", "import signal; signal.pause()"], {})


def test_a_silent_sbatch_is_ended_and_its_job_withdrawn(tmp_path, monkeypatch):
    programs = {
        "sbatch": f"'{sys.executable}' -c 'import signal; signal.pause()' & echo $! >pid; wait",
        "scancel": 'echo "$@" >cancelled',
    }
    for name, body in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(commands, "TIMEOUT_SECONDS", 1)
    request = request_for(tmp_path)
    with pytest.raises(SchedulerError, match="sbatch gave no answer"):
        get_scheduler("slurm").submit(request)
    assert f"--name={request.job_name}" in Path("cancelled").read_text()
    until(lambda: not is_alive(int(Path("pid").read_text())))
