import os
from contextlib import contextmanager

import pytest

import pool
from tests.cluster.commands import ask, state_of
from tests.cluster.conftest import slurm  # noqa: F401
from tests.schedulers.conformance.suite import (
    CHECKS,
    PATIENCE,
    Site,
    lowering_a_pool_lets_a_later_one_start_first,
)
from tests.schedulers.conformance.user import as_user
from tests.support import until

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("slurm", "no_pool")]


@contextmanager
def full():
    flags = ["--parsable", "--output", os.devnull, "--nodes=2", "--exclusive"]
    job = ask("sbatch", *flags, "--wrap", "sleep 300")
    try:
        until(lambda: state_of(job) == "RUNNING", "the cluster to fill", PATIENCE)
        yield
    finally:
        ask("scancel", job)


SITE = Site(
    "slurm",
    "Slurm",
    jobs=lambda: ask("squeue", "--noheader", "--format=%i").split(),
    cancel=lambda job: ask("scancel", job),
    spread={"nodes": 2},
    full=full,
    priority=lambda job: int(ask("squeue", "--noheader", "--jobs", job, "--format=%y")),
    lowered=(1000, 10000),
)


@pytest.mark.parametrize("check", CHECKS)
def test_conformance(check):
    check(SITE)


def test_an_ordinary_user_changes_the_start_order():
    whole = {"workers": 2, "nodes": 2, "cores_per_worker": 8}
    as_user(lowering_a_pool_lets_a_later_one_start_first, SITE, whole)


def stay_within_a_users_rights():
    with pytest.raises(pool.SchedulerError, match="Only an administrator"):
        pool.open("slurm", 1, priority="highest")
    with full(), pool.open("slurm", 1, priority="lowest", wait=False) as p:
        with pytest.raises(pool.SchedulerError, match=r"(?s)below-normal, normal, nice.*administr"):
            p.job.priority = "AboveNormal"
        p.job.priority = "normal"
        assert SITE.priority(p.job.id) == 0


def test_an_ordinary_user_is_told_what_is_allowed():
    as_user(stay_within_a_users_rights)
