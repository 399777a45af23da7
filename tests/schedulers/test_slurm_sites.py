"""Slurm as other releases and sites have it, from what their commands print."""

import os
import subprocess
from contextlib import suppress

import pytest

from pool._common.errors import ConfigError, SchedulerError
from pool._config import resolve
from pool._doctor.gpu.facts import Surroundings
from pool._doctor.gpu.jobs import find_job
from pool._schedulers import check, plan
from pool._schedulers.commands import read_notices
from tests.stand_ins.jobs import Job
from tests.stand_ins.programs import Programs

BANNER = "+---------+\n| Maintenance | Monday |\n+---------+\n"
PARTITION = "PartitionName=main MaxNodes=8 MinNodes=2 MaxTime=1-00:00:00 TotalCPUs=64 TotalNodes=4"


def row(state="PENDING", reason="None", code="0:0", nodes=2, cpus=2):
    return f"{state}|5:00|{code}|main|5:00|{nodes}|{cpus}|{reason}|\n"


def node(name, state, free=4, gres="(null)", used="gpu:0"):
    return f"{name}|main*|{state}|{8 - free}/{free}/0/8|16000|0|{gres}|{used}|\n"


@pytest.fixture(autouse=True)
def slurm(tmp_path, monkeypatch):
    for name in ("SLURM_JOB_ID", "SLURM_CLUSTERS", "SBATCH_CLUSTERS", "SBATCH_PARTITION"):
        monkeypatch.delenv(name, raising=False)
    programs = Programs(tmp_path / "bin", monkeypatch)
    answers = {"sbatch": "17\n", "squeue": row(), "scontrol": PARTITION, "sinfo": "", "scancel": ""}
    for name, output in answers.items():
        programs.answer(name, output)
    return programs


@pytest.fixture
def job(tmp_path):
    with Job(tmp_path, "slurm") as job:
        job.request.log.touch()
        yield job


@pytest.mark.parametrize(
    ("code", "ending"),
    [
        ("3:0", "exit code 3"),
        ("0:9", "killed by SIGKILL"),
        ("768", "exit code 3"),
        ("9", "killed by SIGKILL"),
        ("N/A", "Slurm lists it as FAILED, with the exit code 'N/A'"),
    ],
)
def test_exit_codes_of_every_release(slurm, job, code, ending):
    slurm.answer("squeue", row("FAILED", "NonZeroExitCode", code))
    assert job.call("status").reason == ending


def test_a_banner_is_skipped_and_a_reason_may_hold_the_separator(slurm, job):
    slurm.answer("squeue", BANNER + row(reason="ReqNodeNotAvail, a|b"))
    assert job.call("status").reason.endswith("(ReqNodeNotAvail, a|b)")


@pytest.mark.parametrize("method", ["status", "priorities"])
def test_an_unreadable_listing_is_not_an_ending(slurm, job, method):
    slurm.answer("squeue", "17 main pool ada R 0:01\n")
    with pytest.raises(SchedulerError, match="squeue answered '17 main pool ada R 0:01'"):
        job.call(method)


@pytest.mark.parametrize("listing", ["CPUs are counted on Mondays", node("a", "idle")])
def test_a_range_takes_its_minimum_when_the_nodes_cannot_be_read(slurm, listing):
    slurm.answer("sinfo", listing.replace("16000", "N/A"))
    planned = plan(resolve("slurm", "2:8", {}))
    assert str(planned.options.workers) == "2"
    assert planned.notes[0].startswith("Taking 2 workers of 2:8: sinfo answered")


def test_nodes_that_are_promised_to_a_later_job_have_room(slurm):
    states = ("mixed-", "planned", "idle~", "mixed", "idle*", "mixed$", "drained", "reserved")
    slurm.answer("sinfo", BANNER + "".join(node(state, state) for state in states))
    assert str(plan(resolve("slurm", "1:99", {})).options.workers) == "16"


def test_a_range_counts_only_the_gpus_of_its_model(slurm):
    gres = "gpu:a100:2(S:0),gpu:1g.5gb:7(S:1)"
    slurm.answer("sinfo", node("a", "mixed", 8, gres, "gpu:a100:0(IDX:N/A),gpu:1g.5gb:2(IDX:2-3)"))
    options = resolve("slurm", "1:99", {"gpus_per_worker": 1, "gpu_model": "1g.5gb"})
    assert str(plan(options).options.workers) == "5"


@pytest.mark.parametrize(
    ("reason", "advice"),
    [
        ("Job's QOS not permitted to use this partition (gpu allows a,b not normal)", "--qos"),
        ("Job's QOS not known, so it can't use this partition (gpu allows a)", "--qos"),
        ("Job's account not permitted to use this partition (gpu denies a including a)", "--acc"),
    ],
)
def test_a_refusal_in_a_sentence_is_hopeless(slurm, job, reason, advice):
    slurm.answer("squeue", row(reason=reason))
    status = job.call("status")
    assert status.hopeless
    assert advice in status.reason


@pytest.mark.parametrize("reason", ["PartitionNodeLimit", "PartitionConfig"])
@pytest.mark.parametrize(
    ("size", "nodes", "hopeless", "words"),
    [
        ({"nodes": 4}, "0/3/1/4", False, "too few working nodes"),
        ({"nodes": 4}, "unreadable", False, "--queue"),
        ({"nodes": 4}, "1/3/0/4", True, "--queue"),
        ({"nodes": 5}, "0/3/1/4", True, "5 nodes, but the queue main has 4"),
        ({"cpus": 65}, "0/3/1/4", True, "65 CPUs, but the queue main has 64"),
        ({"nodes": 1}, "0/3/1/4", True, "2 nodes or more"),
    ],
)
def test_nodes_that_are_down_may_come_back(slurm, job, reason, size, nodes, hopeless, words):
    slurm.answer("squeue", row(reason=reason, **size))
    slurm.answer("sinfo", nodes)
    status = job.call("status")
    assert (status.state, status.hopeless) == ("queued", hopeless)
    assert words in status.reason


@pytest.mark.parametrize("listing", [row("FAILED", "RaisedSignal:53", "0:53"), ""])
def test_a_job_that_left_no_log_names_the_state_folder(slurm, job, listing):
    job.request.log.unlink()
    slurm.answer("squeue", listing)
    assert "set POOL_STATE_DIR" in job.call("status").reason


@pytest.mark.parametrize(
    ("said", "advice"),
    [
        ("The output file is in /home, which is read-only on this partition", "POOL_STATE_DIR"),
        ("A GPU type is required for this account: --gres=gpu:TYPE:N", "with --gpu-model"),
        ("Please specify a cluster", "-M NAME"),
    ],
)
def test_a_sites_refusal_names_the_way_out(slurm, tmp_path, said, advice):
    slurm.answer("sbatch", errors=f"sbatch: error: {said}", code=1)
    with pytest.raises(SchedulerError, match=f"(?s){said}.*{advice}"):
        Job(tmp_path, "slurm").__enter__()


def test_what_sbatch_says_besides_the_id_is_kept(slurm, tmp_path):
    slurm.answer("sbatch", "Balance: 12 hours\n17\n", "sbatch: no time was given, so it is 1h\n")
    with Job(tmp_path, "slurm") as job:
        assert job.id == "17"
        assert read_notices(job.request) == [
            "Slurm says: sbatch: no time was given, so it is 1h",
            "Slurm says: Balance: 12 hours",
        ]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"gpus_per_node": 2}, ["#SBATCH --gres=gpu:h100:2\n"]),
        ({"gpus_per_worker": 1, "nodes": 2}, ["#SBATCH --gres=gpu:h100:2\n"]),
        ({"gpus_per_worker": 1}, ["--gpus-per-task=h100:1\n", "--gpus=h100:$pool_gpus"]),
    ],
)
def test_a_gpu_model_is_part_of_every_request(tmp_path, options, expected):
    script = Job(tmp_path, "slurm", 4, gpu_model="h100", **options).script()
    assert [text for text in expected if text not in script] == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gpu_model": "h100"}, "not how many. Add --gpus-per-worker 1"),
        ({"gpus_per_node": "h100:2"}, "Write 2, and add --gpu-model h100"),
        ({"scheduler_args": "--gpus-per-node=h100:2"}, "own option --gpus-per-node.*--gpu-model"),
        ({"scheduler_args": "-M --qos=a"}, "needs a cluster's name"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ConfigError, match=message):
        plan(resolve("slurm", 1, options))


@pytest.mark.parametrize(
    ("arguments", "variable", "answer"),
    [
        ("-M wice", None, "17;wice"),
        ("-Mwice", None, "17"),
        ("--cluster wice", "SLURM_CLUSTERS=genius", "17"),
        ("--clusters=genius,wice", None, "17;wice"),
        ("", "SLURM_CLUSTERS=wice", "17"),
        ("", "SBATCH_CLUSTERS=wice", "17"),
        ("", None, "Submitted batch job 17 on cluster wice"),
    ],
)
def test_every_command_goes_to_the_jobs_cluster(
    slurm, tmp_path, monkeypatch, arguments, variable, answer
):
    slurm.answer("sbatch", answer)
    slurm.define(
        "squeue", f"echo CLUSTER: wice; case $* in *Nice*) echo '5|';; *) echo '{row()}';; esac"
    )
    with monkeypatch.context() as patch:  # whoever asks later need not have the variable
        if variable:
            patch.setenv(*variable.split("="))
        job = Job(tmp_path, "slurm", scheduler_args=arguments)
    with job:
        assert job.id == "17"
        assert job.call("priorities").number == 5
        job.call("write_priority", 1000)
        job.call("write_hold", True)
    submission, *others = slurm.calls()
    assert ("wice" in submission) == bool(arguments or variable)
    assert {call.split()[0] for call in others} == {"squeue", "scontrol", "scancel"}
    assert {call.split()[1] for call in others} == {"--clusters=wice"}


def test_what_precedes_a_job_id_goes_to_the_cluster_too(slurm, tmp_path):
    slurm.answer("sinfo", "CLUSTER: wice\n" + node("a", "idle"))
    slurm.answer("sbatch", "no id")
    check(resolve("slurm", 1, {"scheduler_args": "-M wice"}))
    job = Job(tmp_path, "slurm", "1:9", scheduler_args="-M wice")
    assert str(job.plan.options.workers) == "4"
    with suppress(SchedulerError):
        job.__enter__()
    calls = [call.split()[:2] for call in slurm.calls() if not call.startswith("sbatch")]
    assert calls == [[name, "--clusters=wice"] for name in ("sinfo", "sinfo", "scancel")]


def test_an_allocation_that_cannot_be_read_has_a_way_out(slurm, monkeypatch):
    slurm.answer("scontrol", f"JobId=7 UserId=ada({os.getuid()}) JobState=RUNNING Cores=all")
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    with pytest.raises(SchedulerError, match=r"Cores=all.*%env SLURM_JOB_ID=$"):
        plan(resolve("slurm", 1, {}))


@pytest.mark.parametrize(("got", "count"), [("0,1,3", 1), ("0,1,2,3", 0), ("", 0)])
def test_a_step_that_lacks_some_of_its_jobs_gpus_says_so(slurm, tmp_path, monkeypatch, got, count):
    slurm.answer(
        "scontrol",
        f"JobId=7 UserId=ada({os.getuid()}) Account=a JobState=RUNNING Partition=main\n"
        "     Nodes=node1 CPU_IDs=0-1 Mem=2000 GRES=gpu:h100:4(IDX:0-3)\n",
    )
    slurm.define(
        "srun",
        f'until [ "$1" = bash ]; do shift; done; SLURMD_NODENAME=node1 SLURM_STEP_GPUS={got} "$@"',
    )
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    job = Job(tmp_path, "slurm", code="pass", gpu_model="h100")
    (script := job.request.folder / "job.sh").write_text(job.script())
    subprocess.run(["bash", script], check=True, timeout=30)
    notices = read_notices(job.request)
    assert len(notices) == count
    assert all("On node1, Slurm gave the pool 3 of the 4 GPUs" in line for line in notices)


@pytest.mark.parametrize(
    ("cgroup", "job_id"),
    [
        ("/slurm_node1/uid_1000/job_17/step_0", "17"),
        ("/system.slice/slurmstepd.scope/job_17/step_extern/user/task_0", "17"),
        ("/system.slice/slurmstepd.scope/sEKNKTV3WPV500/step_0/user/task_0", "sEKNKTV3WPV500"),
        ("/system.slice/slurmstepd.scope/system", None),
    ],
)
def test_the_doctor_finds_a_job_by_its_cgroup(cgroup, job_id):
    found = find_job(Surroundings(cgroup=cgroup))
    assert (found and found.id) == job_id
