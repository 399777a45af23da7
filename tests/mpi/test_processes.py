"""A launcher as a process. These need no MPI."""

import sys

import pytest

from pool._mpi.processes import LauncherProcess


def test_a_launchers_log_goes_when_it_is_ended(tmp_path):
    launcher = LauncherProcess([sys.executable, "-c", "print('said')"], {}, str(tmp_path))
    assert (launcher.exit_code(60), launcher.output(1)) == (0, "said")
    launcher.end()
    assert not list(tmp_path.iterdir())


def test_a_launcher_that_cannot_start_leaves_no_log(tmp_path):
    with pytest.raises(FileNotFoundError):
        LauncherProcess([str(tmp_path / "mpiexec")], {}, str(tmp_path))
    assert not list(tmp_path.iterdir())
