import os
import subprocess
import time
from collections.abc import Iterator

import pytest

from tests.cluster.commands import ask, state_of
from tests.schedulers.jobs import until


def _queue() -> str:
    command = ["squeue", "--noheader", "--format=%i %j %T %r"]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=30).stdout


def _jobs_left_after(seconds: float) -> str:
    deadline = time.monotonic() + seconds
    while (jobs := _queue()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return jobs


@pytest.fixture
def slurm(monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
    """The testbed's Slurm, which the test must leave with an empty queue."""
    # This fixture cancels leftovers, so it must never reach a real cluster.
    if "TESTBED_USER" not in os.environ:
        pytest.fail("The Slurm testbed is not up. Run `make test-cluster` as root.")
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    try:
        _queue()
    except (OSError, subprocess.SubprocessError) as error:
        pytest.fail(f"The testbed's Slurm does not answer: {error}")
    yield
    if jobs := _jobs_left_after(10):
        subprocess.run(["scancel", *(line.split()[0] for line in jobs.splitlines())], timeout=30)
        _jobs_left_after(10)
        pytest.fail(f"The test left jobs behind:\n{jobs}")


@pytest.fixture
def occupy(slurm):
    """Starts somebody else's job."""
    ids = []

    def occupy(*flags):
        ids.append(ask("sbatch", "--parsable", "-o", os.devnull, *flags, "--wrap", "sleep 300"))
        until(lambda: state_of(ids[-1]) == "RUNNING")
        return ids[-1]

    yield occupy
    if ids:
        ask("scancel", *ids)


@pytest.fixture
def enter(occupy, monkeypatch):
    """Puts the test inside an allocation."""

    def enter(*flags):
        monkeypatch.setenv("SLURM_JOB_ID", job_id := occupy(*flags))
        return job_id

    return enter
