from typing import NamedTuple

import pytest

from pool._cli import main


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """The `pool` command in this process, which saves starting Python."""

    def call(*words):
        capsys.readouterr()
        return Outcome(main([str(word) for word in words]), *capsys.readouterr())

    return call


@pytest.fixture
def project(tmp_path, monkeypatch, cli):
    """A working folder with no runs, and none left running afterwards."""
    from pool._batch import states
    from pool._state import runs

    monkeypatch.setenv("POOL_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    states.cancel([run for run in runs.all_runs() if run.job_id])
