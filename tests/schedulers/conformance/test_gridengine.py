"""Against a real Grid Engine with two hosts."""

import os
import pwd
import re
import shlex
import subprocess
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import pytest

import pool
from tests.cluster.commands import ask
from tests.schedulers.conformance.renewal import a_notebook_goes_on_after_its_time_limit
from tests.schedulers.conformance.suite import CHECKS, PATIENCE, Site
from tests.stand_ins.jobs import QUEUE_CHECKS, Job, hide_slurm
from tests.support import until

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("cell", "only_this", "no_pool")]

TESTBED = str(Path(__file__).parents[2] / "testbed" / "gridengine.sh")


@pytest.fixture(scope="module")
def cell():
    with pytest.MonkeyPatch.context() as patch:
        try:
            subprocess.run(["bash", TESTBED, "up"], check=True, timeout=110)
            shown = ask("bash", "-c", f'eval "$(bash {shlex.quote(TESTBED)} env)"; env -0')
            for name, _, value in (entry.partition("=") for entry in shown.split("\0")):
                if name.startswith("SGE_") or name in ("PATH", "TESTBED_USER"):
                    patch.setenv(name, value)
            yield
        finally:
            subprocess.run(["bash", TESTBED, "down"], check=True, timeout=110)


@pytest.fixture
def only_this(monkeypatch):
    hide_slurm(monkeypatch)
    yield
    until(lambda: not jobs(), "the queue to empty", PATIENCE)


def jobs(*flags):
    listing = ElementTree.fromstring(ask("qstat", "-xml", "-u", "*", *flags))
    return [number.text for number in listing.iter("JB_job_number")]


def detail(job, key):
    return re.search(rf"(?m)^{key}:\s*(.*)", ask("qstat", "-j", job))[1]


@contextmanager
def full(slots=16):
    flags = ["-terse", "-o", os.devnull, "-j", "y", "-pe", "spread", str(slots), "-b", "y"]
    job = ask("qsub", *flags, "sleep", "300")
    try:
        until(lambda: job in jobs("-s", "r"), "the cluster to fill", PATIENCE)
        yield
    finally:
        ask("qdel", job)


SITE = Site(
    "gridengine",
    "Grid Engine",
    jobs=jobs,
    cancel=lambda job: ask("qdel", job),
    spread={"nodes": 2},
    gpus="counted",
    full=full,
    priority=lambda job: int(detail(job, "priority")),
    lowered=(-512, -1023),
)


@pytest.mark.parametrize("check", CHECKS)
def test_conformance(check):
    check(SITE)


@pytest.mark.parametrize("check", QUEUE_CHECKS)
def test_queue(check, tmp_path, monkeypatch):
    check("cluster", tmp_path, monkeypatch)


@pytest.mark.parametrize(
    ("workers", "options", "expected"),
    [
        (8, {}, "-pe smp 8 "),
        (9, {}, "-pe spread 9 "),
        (5, {"cores_per_worker": 2, "scheduler_args": "-pe pairs"}, "-pe pairs 10 "),
        (4, {"gpus_per_worker": 1}, "-pe spread 4 -l gpu=1 "),
        (4, {"gpus_per_node": 1}, "-pe smp 4 -l gpu=0.25 "),
    ],
)
def test_the_parallel_environment_suits_the_pool(tmp_path, workers, options, expected):
    assert expected in Job(tmp_path, "sge", workers, **options).script()


def test_a_gpu_model_is_asked_for_under_the_sites_name(tmp_path):
    options = {"gpus_per_node": 1, "gpu_model": "h100"}
    with pytest.raises(pool.ConfigError, match="-l NAME=MODEL"):
        Job(tmp_path, "sge", **options).script()
    resources = f"{ask('qconf', '-sc')}\ngpu_type gpu_type RESTRING == YES NO NONE 0\n"
    (tmp_path / "resources").write_text(resources)
    ask("qconf", "-Mc", tmp_path / "resources")
    ask("qconf", "-mattr", "exechost", "complex_values", "gpu_type=h100", "sge2")
    with Job(tmp_path, "sge", **options) as job:
        job.reaches("running")
        assert "all.q@sge2" in ask("qstat")
    with pytest.raises(pool.SchedulerError, match="no suitable queues"):
        Job(tmp_path, "sge", **options | {"gpu_model": "v100"}).__enter__()


def test_a_job_that_could_never_start_is_refused():
    with pytest.raises(pool.SchedulerError, match=r"(?s)no suitable queues.*fewer workers, GPUs"):
        pool.open("sge", 1, gpus_per_node=3)
    with pytest.raises(pool.ConfigError, match="no parallel environment"):
        pool.open("sge", 6, nodes=2)


def test_the_listing_hides_variables_and_the_time_limit_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("A_TOKEN", "hunter2")
    with Job(tmp_path, "sge", time="6s", env={"OTHER": "hunter2"}, scheduler_args="-h") as job:
        assert "hunter2" not in ask("qstat", "-j", job.id)
        job.call("release")
        assert job.reaches("ended").reason == "time limit"


def test_a_measured_resource_is_asked_for_the_whole_host(tmp_path):
    with Job(tmp_path, "sge", 2, memory_per_worker="10MiB", scheduler_args="-h") as job:
        assert detail(job.id, "hard resource_list") == "mem_free=20M"


def test_a_range_takes_the_free_slots(tmp_path):
    with full(11):
        assert str(Job(tmp_path, "sge", "1:16").plan.options.workers) == "5"


def test_an_ordinary_user_can_only_lower_a_priority(tmp_path, monkeypatch):
    user = os.environ["TESTBED_USER"]
    flags = ["-terse", "-h", "-p", "-5", "-b", "y", "true"]
    job = Job(tmp_path, "sge")
    job.id = ask("runuser", "-u", user, "--", "env", f"PATH={os.environ['PATH']}", "qsub", *flags)
    try:
        with as_user(user, monkeypatch):
            assert job.call("priorities").choices == ("lowest", "below-normal")
            with pytest.raises(pool.SchedulerError, match="only its operators raise"):
                job.call("set_priority", "normal")
            job.call("set_priority", "lowest")
        assert detail(job.id, "priority") == "-1023"
    finally:
        ask("qdel", job.id)


@contextmanager
def as_user(user, monkeypatch):
    """That account may be unable to run this Python, so only the commands become its own."""
    uid = pwd.getpwnam(user).pw_uid
    with monkeypatch.context() as patch:
        patch.setattr(os, "getuid", lambda: uid)
        patch.setattr(subprocess, "Popen", partial(subprocess.Popen, user=uid, cwd="/"))
        yield


def test_a_notebook_is_renewed(tmp_path):
    a_notebook_goes_on_after_its_time_limit("gridengine", tmp_path)
