"""What HTCondor, Slurm and SSH settle without asking anyone."""

import stat
import subprocess

import pytest

from pool._common.errors import ConfigError
from pool._config import resolve
from pool._schedulers import JobRequest, plan, script
from pool._schedulers.htcondor.request import NOT_INHERITED
from pool._schedulers.htcondor.slots import Slot, fewest_slots, room
from pool._schedulers.htcondor.states import logged_ending
from pool._schedulers.slurm.capacity import Allocation, SlurmNode
from pool._schedulers.slurm.step import plan_within


@pytest.fixture(autouse=True)
def only_ssh(tmp_path, monkeypatch):
    """Planning an exact size looks for the command, and must not run it."""
    (tmp_path / "ssh").touch(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("_CONDOR_JOB_AD", raising=False)


@pytest.mark.parametrize(
    ("profile", "options", "message"),
    [
        ("htcondor", {"queue": "gpu"}, "cannot honour --queue"),
        ("htcondor", {"user": "me", "server": "x"}, "(?s)--server.*--user"),
        ("htcondor", {"account": "$(x)"}, "not an accounting group"),
        ("htcondor", {"scheduler_args": "-spool"}, "not a submit command"),
        ("htcondor", {"scheduler_args": "Output=x"}, "Remove it"),
        ("htcondor", {"scheduler_args": "request_gpus=1"}, "competes with --gpus-per-node"),
        ("ssh", {}, "Name the machines"),
        ("ssh", {"hosts": "-oProxyCommand=x"}, "is not a host"),
        ("ssh", {"hosts": "a,me@a"}, "twice"),
        ("ssh", {"hosts": "a:1,b:2"}, "room for 3 workers, not 4"),
        ("ssh", {"hosts": "a", "nodes": 2}, "names 1"),
        ("ssh", {"hosts": "a", "time": "1h"}, "cannot honour --time"),
        ("ssh", {"hosts": "a", "priority": "lowest"}, "cannot honour --priority"),
        ("ssh", {"hosts": "a", "scheduler_args": "-tt"}, "Remove it"),
        ("ssh", {"hosts": "a", "poll": "1m"}, "cannot honour --poll"),
        ("ssh", {"hosts": "a", "gpu_model": "h100"}, "cannot honour --gpu-model"),
        ("local", {"poll": "1m"}, "cannot honour --poll"),
        ("local", {"gpu_model": "h100"}, "cannot honour --gpu-model"),
        ("hpcpack", {"password": "hunter2"}, "^A password does not belong[^2]*$"),
    ],
)
def test_refusals(profile, options, message):
    with pytest.raises(ConfigError, match=message):
        plan(resolve(profile, 4, options))


def test_workers_spread_over_hosts_within_their_limits():
    assert plan(resolve("ssh", 6, {"hosts": "a:1,me@b,c"})).options.hosts == (
        "a:1",
        "me@b:3",
        "c:2",
    )
    assert plan(resolve("ssh", 1, {"hosts": "a,b"})).options.hosts == ("a:1",)


@pytest.mark.parametrize(
    ("scheduler", "title", "variable"),
    [("slurm", "Slurm", "SLURM_JOB_ID"), ("htcondor", "HTCondor", "_CONDOR_JOB_AD")],
)
def test_a_pool_fits_into_the_job_around_it(tmp_path, monkeypatch, scheduler, title, variable):
    for name, ad in {"JOB": "ClusterId = 7", "MACHINE": "Cpus = 2\nMemory = 900"}.items():
        (tmp_path / name).write_text(ad)
        monkeypatch.setenv(f"_CONDOR_{name}_AD", str(tmp_path / name))

    def settle(*wish):
        if scheduler == "htcondor":
            return plan(resolve(*wish))
        return plan_within(
            Allocation("7", "main", "me", [SlurmNode("a", 2, None, 0)]), resolve(*wish)
        )

    planned = settle("cluster", None, {"account": "other"})
    assert str(planned.options.workers) == "2"
    assert planned.notes == [
        f"Using {title} job 7, which this process runs in; not applied: --account."
    ]
    way_out = f"To queue a separate job instead, first run: %env {variable}=$"
    with pytest.raises(ConfigError, match=f"job 7, which cannot change .*--account.* {way_out}"):
        settle(scheduler, 1, {"account": "other"})
    with pytest.raises(ConfigError, match=f"job 7, which has 2 CPUs.* Ask for less. {way_out}"):
        settle(scheduler, 3, {})


def test_variables_travel_in_a_private_script(tmp_path, monkeypatch):
    variables = {"TOKEN": "it's\n$secret", "CUDA_VISIBLE_DEVICES": "0", "2FA": "not for a shell"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    request = JobRequest("a", resolve("htcondor", 1, {}), tmp_path, tmp_path, "python", ())
    script.save_environment(request, NOT_INHERITED)
    path = script.environment_path(request)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    line = 'source "$0" && printf %s "$TOKEN${CUDA_VISIBLE_DEVICES-}"'
    assert subprocess.check_output(["/bin/bash", "-c", line, path], env={}) == b"it's\n$secret"


def test_workers_take_the_fewest_slots():
    machines = [Slot(8, 16000, 2, divisible=True), Slot(4, 2048, 0, divisible=True)]
    options = resolve("htcondor", None, {})
    assert [fewest_slots(options, n, machines) for n in (8, 9, 11)] == [1, 5, None]
    assert room(options, machines, 100) == 10
    assert room(resolve("htcondor", None, {"gpus_per_worker": 1}), machines, 100) == 2


@pytest.mark.parametrize(
    ("events", "reason"),
    [
        ([("012", "via condor_hold (by user me)\n\tCode 1 Subcode 0")], ""),
        ([("004", ""), ("012", "Over its limit\n\tCode 34 Subcode 0")], "out of memory"),
        ([("012", "Too long\n\tCode 47 Subcode 0"), ("009", "via condor_rm")], "time limit"),
        ([("005", "(0) Abnormal termination (signal 9)")], "killed by SIGKILL"),
        ([("007", "No disk")] * 3, "HTCondor could not start it (No disk)"),
    ],
)
def test_endings(events, reason):
    log = "".join(f"{code} (001.000.000) Event\n\t{text}\n...\n" for code, text in events)
    assert logged_ending(log) == reason
