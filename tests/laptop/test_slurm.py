"""What a pool does on Slurm, from a laptop."""

import dataclasses
import os
import socket
import sys
from contextlib import contextmanager

import pytest

import pool
from tests.jobs import runs
from tests.laptop.conftest import VIA, on_login
from tests.notebooks import QUICKSTART, check_quickstart, run_notebook, shown_by
from tests.schedulers.conformance import test_slurm as on_the_cluster
from tests.schedulers.conformance.suite import CHECKS, PATIENCE
from tests.support import until

pytestmark = [pytest.mark.laptop, pytest.mark.usefixtures("no_pool")]


@contextmanager
def full():
    flags = ["--parsable", "--output", os.devnull, "--nodes=2", "--exclusive"]
    job = on_login("sbatch", *flags, "--wrap", "sleep 300")
    try:
        until(lambda: on_login("squeue", "-hj", job, "-o%T") == "RUNNING", "the job", PATIENCE)
        yield
    finally:
        on_login("scancel", job)


SITE = dataclasses.replace(
    on_the_cluster.SITE,
    options=VIA,
    jobs=lambda: on_login("squeue", "--noheader", "--format=%i").split(),
    cancel=lambda job: on_login("scancel", job),
    full=full,
    priority=lambda job: int(on_login("squeue", "--noheader", "--jobs", job, "--format=%y")),
)


def test_the_laptop_shares_nothing_with_the_cluster(tmp_path):
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", 12223))
    assert on_login("sh", "-c", f"touch $HOME/mark; test -e {tmp_path} || echo no") == "no"
    assert not os.listdir(on_login("sh", "-c", "echo $HOME"))


@pytest.mark.parametrize("check", CHECKS)
def test_conformance(check):
    check(SITE)


def test_the_quickstart(tmp_path):
    profile = f"[profiles.cluster]\nvia = 'login'\npython = '{sys.executable}'\n"
    (tmp_path / "pool.toml").write_text(profile)
    cells = run_notebook(QUICKSTART, tmp_path)
    check_quickstart(cells, local_gpus=2, cluster_gpus=1)
    assert "was granted 1 GPU" in " ".join(shown_by(cells, "%pool doctor").split())


@pytest.mark.trial
@pytest.mark.timeout(400)
@pytest.mark.parametrize("work", [runs.simulate, runs.loop])
def test_work_outlasts_two_time_limits(work, tmp_path):
    runs.outlasts_two_jobs_of_slurm(work, f"~/{work.__name__}", tmp_path, **VIA)


def test_a_new_jobs_workers_get_the_local_modules(tmp_path, monkeypatch):
    (tmp_path / "only_on_the_laptop.py").write_text("def answer(): return 42")
    monkeypatch.syspath_prepend(tmp_path)
    from only_on_the_laptop import answer

    with pool.open("slurm", 1, **VIA) as p:
        assert p.spmd(answer) == [42]
        p.resize(2)
        assert p.spmd(answer) == [42, 42]
        until(lambda: f"{p.job.id}" in repr(pool.pools()), "the mirror's record")


def test_a_further_jobs_own_log_reaches_the_laptop():
    with pool.open("slurm", 1, setup="echo set up for $SLURM_JOB_ID", **VIA) as p:
        p.resize(2)
        until(lambda: f"[job-1] set up for {p.job.id}" in p.logs(), "the second job's log")
