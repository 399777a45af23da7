import pytest

from tests.batch.fixtures import cli, project  # noqa: F401


@pytest.fixture(autouse=True)
def no_scheduler(monkeypatch):
    """So that `cluster` never reaches one that this machine may have."""
    monkeypatch.setenv("PATH", "")
    for name in ("SLURM_JOB_ID", "CCP_SCHEDULER", "_CONDOR_JOB_AD"):
        monkeypatch.delenv(name, raising=False)
