"""Real HTCondor. Every body runs as an ordinary user, since root's jobs run as someone else."""

import os
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

import pool
from pool._config import resolve
from pool._schedulers import JobRequest, get_scheduler, plan
from tests.cluster.commands import ask
from tests.schedulers.conformance.renewal import a_notebook_goes_on_after_its_time_limit
from tests.schedulers.conformance.suite import (
    CHECKS,
    PATIENCE,
    Site,
    lowering_a_pool_lets_a_later_one_start_first,
)
from tests.schedulers.conformance.user import as_user, run_testbed
from tests.support import until

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module", autouse=True)
def htcondor():
    yield from run_testbed("htcondor.sh")


@contextmanager
def full():
    with tempfile.NamedTemporaryFile("w") as file:
        file.write("executable = /bin/sleep\narguments = 300\nrequest_cpus = 8\nqueue\n")
        file.flush()
        job = ask("condor_submit", "-terse", file.name).partition(".")[0]
    try:
        until(lambda: ask("condor_q", job, "-af", "JobStatus") == "2", "a full machine", PATIENCE)
        yield
    finally:
        ask("condor_rm", job)


SITE = Site(
    "htcondor",
    "HTCondor",
    jobs=lambda: ask("condor_q", "-af", "ClusterId").split(),
    cancel=lambda job: ask("condor_rm", job),
    spread={"nodes": 2},
    full=full,
    priority=lambda job: int(ask("condor_q", job, "-af", "JobPrio")),
    lowered=(-10, -20),
)


@pytest.mark.parametrize("check", CHECKS)
def test_conformance(check):
    as_user(check, SITE)


def test_an_ordinary_user_changes_the_start_order():
    whole = {"workers": 1, "cores_per_worker": 8}
    as_user(lowering_a_pool_lets_a_later_one_start_first, SITE, whole)


def refuse_and_keep_secrets():
    with pytest.raises(pool.SchedulerError, match=r"could never hold.*8 CPUs, 2 GPUs"):
        pool.open("htcondor", 1, gpus_per_node=3)
    with pytest.raises(pool.SchedulerError, match="HTCondor refused the job"):
        pool.open("htcondor", 1, scheduler_args="rank=((")
    unshared = ask("condor_config_val", "MOUNT_UNDER_SCRATCH")
    os.chdir(unshared)
    Path("shipped.py").write_text("answer = 42\n")
    os.environ |= {"A_TOKEN": "inherited-secret", "POOL_STATE_DIR": unshared}
    env = {"ANOTHER": "given-secret"}
    with pool.open("htcondor", 1, time="2h", env=env, files="shipped.py") as p:
        assert p.spmd(lambda: os.listdir(unshared)) == [[]]
        assert p.spmd(lambda: __import__("shipped").answer) == [42]
        assert p.spmd(lambda: os.environ["A_TOKEN"]) == ["inherited-secret"]
        listing = ask("condor_q", "-long", p.job.id)
        assert "PoolSeconds = 7200" in listing
        assert not any(text in listing for text in ("-secret", *p._session.record.keys))
    until(lambda: not SITE.jobs(), "an empty queue", PATIENCE)


def test_refusals_secrets_and_a_machine_that_shares_no_files():
    as_user(refuse_and_keep_secrets)


def choose_a_gpu_model():
    with pytest.raises(pool.SchedulerError, match=r"0 GPUs.*Only GPUs of the model a10 count"):
        pool.open("htcondor", 1, gpus_per_node=1, gpu_model="a10")
    with pool.open("htcondor", 1, gpus_per_node=1, gpu_model="a100") as p:
        assert "a100" in ask("condor_q", p.job.id, "-af:r", "RequireGPUs")
    until(lambda: not SITE.jobs(), "an empty queue", PATIENCE)


def test_a_gpu_model_is_a_word_of_the_devices_name():
    as_user(choose_a_gpu_model)


def run_once():
    options = plan(resolve("htcondor", 2, {"gpus_per_node": 1}), once=True).options
    code = (
        "import pool; p = pool.open('cluster'); "
        "print('counts', p.spmd(pool.gpu_count).gather()); p.close(); raise SystemExit(3)"
    )
    request = JobRequest(
        "once", options, Path.cwd(), Path.cwd(), sys.executable, ("-c", code), True
    )
    scheduler = get_scheduler("htcondor")
    job = scheduler.submit(request)
    until(lambda: scheduler.status(request, job).state == "ended", "the job to end", PATIENCE)
    assert f"Using HTCondor job {job}" in (log := request.log.read_text()), log
    assert "counts [1, 1]" in log, log
    assert scheduler.status(request, job).reason == "exit code 3"
    scheduler.cancel(request, job)


def test_a_job_that_runs_once_opens_its_pool_in_its_own_slot():
    as_user(run_once)


def submit_sleeper(**overrides):
    options = plan(resolve("htcondor", 1, overrides), once=True).options
    command = ("-c", "echo started; exec sleep 300")
    request = JobRequest("once", options, Path.cwd(), Path.cwd(), "/bin/sh", command, True)
    scheduler = get_scheduler("htcondor")
    return scheduler, request, scheduler.submit(request)


def outstay():
    scheduler, request, job = submit_sleeper(time="1s")
    until(lambda: not SITE.jobs(), "HTCondor to end the job unasked", PATIENCE)
    assert scheduler.status(request, job).reason == "time limit"


def test_the_time_limit_is_enforced_and_named():
    as_user(outstay)


def evict():
    scheduler, request, job = submit_sleeper()
    until(lambda: request.log.exists() and request.log.read_text(), "a live log", PATIENCE)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(pool.SchedulerError):
        patch.setenv("_CONDOR_SCHEDD_HOST", "absent@localhost")
        scheduler.status(request, job)
    ask("condor_vacate_job", job)
    until(lambda: "evicted" in scheduler.status(request, job).reason, "the reason", PATIENCE)
    scheduler.cancel(request, job)
    until(lambda: not SITE.jobs(), "an empty queue", PATIENCE)


def test_an_eviction_ends_the_job_but_silence_does_not():
    as_user(evict)


def test_a_notebook_is_renewed():
    as_user(a_notebook_goes_on_after_its_time_limit, "htcondor")
