import os
from contextlib import contextmanager

import pytest

from tests.cluster.commands import ask, state_of
from tests.cluster.conftest import slurm  # noqa: F401
from tests.conformance.suite import CHECKS, PATIENCE, Site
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
