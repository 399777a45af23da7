import subprocess

import pool
from tests.notebooks import (
    QUICKSTART,
    check_quickstart,
    papermill_command,
    run_notebook,
    shown_by,
    terminate_papermill,
    write_notebook,
)


def test_the_quickstart_runs_without_a_scheduler(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))  # hides the scheduler, if this machine has one
    cells = run_notebook(QUICKSTART, tmp_path)
    check_quickstart(cells, local_gpus=pool.gpu_count(), cluster_gpus=pool.gpu_count())
    assert "No scheduler was found" in shown_by(cells, "%pool open cluster")
    assert "--gpus-per-node" in shown_by(cells, "%pool open cluster")


def test_a_workers_exception_reaches_papermills_stderr(tmp_path):
    source = "%%spmd\nif spmd.rank == 1: raise ValueError('the data is ' + 'upside down')"
    notebook = write_notebook(tmp_path / "in.ipynb", "%load_ext pool\n%pool open 2", source)
    command = papermill_command(notebook, tmp_path / "out.ipynb")
    ran = subprocess.run(command, capture_output=True, text=True)
    assert ran.returncode != 0
    assert "Worker 1 raised ValueError: the data is upside down" in ran.stderr


def test_terminating_papermill_leaves_nothing(tmp_path):
    terminate_papermill(tmp_path, "%pool open 2")
