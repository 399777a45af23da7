"""Against stand-ins for LSF's commands, which start real processes."""

import pytest

import pool
from tests.cluster.commands import ask
from tests.schedulers.conformance.suite import CHECKS, Site
from tests.stand_ins import commands, lsf
from tests.stand_ins.jobs import QUEUE_CHECKS, Job, hide_slurm


@pytest.fixture(autouse=True)
def machine(tmp_path_factory, monkeypatch):
    hide_slurm(monkeypatch)
    machine = commands.install(lsf, tmp_path_factory.mktemp("lsf"), monkeypatch, top_priority=200)
    yield machine
    machine.clear()


@pytest.mark.cluster
@pytest.mark.parametrize("check", CHECKS)
def test_conformance(check, machine, no_pool):
    site = Site(
        "lsf",
        "LSF",
        jobs=machine.living,
        cancel=lambda job: ask("bkill", job),
        spread={"nodes": 2},
        full=machine.full,
        priority=lambda job: machine.job(job)["priority"],
        lowered=(50, 1),
    )
    check(site)


@pytest.mark.cluster
@pytest.mark.parametrize("check", QUEUE_CHECKS)
def test_queue(check, tmp_path, monkeypatch, no_pool):
    check("cluster", tmp_path, monkeypatch)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"cores_per_worker": 2, "memory_per_worker": "1G"}, "block=2] rusage[mem=512MB/task]"),
        ({"gpus_per_worker": 1, "time": "61s"}, "-gpu num=1/task -W 2"),
        ({"gpus_per_worker": 1, "cores_per_worker": 3}, "'span[ptile=3]' -gpu num=1/host"),
        ({"gpus_per_node": 2, "nodes": 2}, "'span[ptile=2]' -gpu num=2/host"),
        ({"memory_per_worker": "1G"}, "task]' -M 4096MB 'exec"),
        ({"memory_per_worker": "1G", "scheduler_args": "-M 2GB"}, "task]' -M 2GB 'exec"),
        (
            {"gpus_per_worker": 1, "gpu_model": "H100", "scheduler_args": "-gpu mode=shared -x"},
            "-gpu num=1/task:gmodel=H100:mode=shared -x 'exec",
        ),
        ({"scheduler_args": "-gpu num=2:mode=shared"}, " -gpu num=2:mode=shared 'exec"),
        ({"gpus_per_node": 0, "scheduler_args": "-gpu mode=shared"}, "scheduler.txt' 'exec"),
    ],
)
def test_options_become_a_request(tmp_path, options, expected):
    assert expected in Job(tmp_path, "lsf", 4, **options).script()


@pytest.mark.parametrize(
    ("settings", "message"),
    [("num=2", "with --gpus-per-worker"), ("gmodel=A", "with --gpu-model"), ("", "needs a value")],
)
def test_gpu_settings_may_not_repeat_an_option(tmp_path, settings, message):
    with pytest.raises(pool.ConfigError, match=message):
        Job(tmp_path, "lsf", gpus_per_worker=1, gpu_model="B", scheduler_args=f"-gpu {settings}")


def test_a_memory_limit_that_the_queue_refuses_is_explained(tmp_path):
    with pytest.raises(pool.SchedulerError, match=r"(?s)MEMLIMIT.*give your own"):
        Job(tmp_path, "lsf", 4, memory_per_worker="20G").__enter__()


def test_a_site_without_priorities_says_so(tmp_path, machine):
    machine.set(top_priority=None)
    with pytest.raises(pool.SchedulerError, match="Change --priority"):
        Job(tmp_path, "lsf", priority="lowest").__enter__()
    refused = pytest.raises(pool.SchedulerError, match="MAX_USER_PRIORITY")
    with machine.full(), Job(tmp_path, "lsf") as job, refused:
        job.call("set_priority", "lowest")


def test_a_hold_that_comes_too_late_leaves_the_job_running(tmp_path):
    with Job(tmp_path, "lsf", time="2h") as job:
        job.call("write_hold", True)
        status = job.call("status")
        assert status.state == "running"
        assert 3600 < status.seconds_left <= 7200


def test_a_range_takes_the_free_slots(tmp_path, machine):
    with machine.full((8, 3)):
        assert str(Job(tmp_path, "lsf", "1:9").plan.options.workers) == "5"
