import shutil

import pytest

from tests.notebooks import QUICKSTART, run_notebook


@pytest.fixture
def example(tmp_path):
    """Runs an example through papermill, in a copy of its folder."""
    folder = shutil.copytree(QUICKSTART.parent, tmp_path / "my notebooks")
    return lambda name: run_notebook(folder / f"{name}.ipynb", folder)


@pytest.fixture
def no_scheduler(monkeypatch, tmp_path):
    """So that `cluster` never reaches one that this machine may have."""
    (programs := tmp_path / "bin").mkdir()
    (programs / "sh").symlink_to(shutil.which("sh"))  # for `!`
    monkeypatch.setenv("PATH", str(programs))
    for name in ("SLURM_JOB_ID", "CCP_SCHEDULER", "_CONDOR_JOB_AD"):
        monkeypatch.delenv(name, raising=False)
