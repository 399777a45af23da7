"""The main job, from an installation outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import pool
from tests.notebooks import QUICKSTART, check_quickstart, run_notebook

ROOT = Path(__file__).parents[1]
pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]


def run(*command, **settings):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **settings).stdout


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    home = tmp_path_factory.mktemp("fresh") / "my envé"
    run(sys.executable, "-m", "venv", home)
    return home / "bin" / "python"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_quickstart_runs_once_installed(python, tmp_path, source):
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", ROOT)
        (target,) = (tmp_path / "dist").glob("*.whl")
    else:
        target = f"git+{ROOT.as_uri()}"
    run(python, "-m", "pip", "uninstall", "--quiet", "--yes", "jupyter-pool")
    run(python, "-m", "pip", "install", "--quiet", target)

    # With no other programs on the path, `cluster` finds no scheduler.
    env = {**os.environ, "PATH": str(python.parent), "JUPYTER_PATH": ""}
    where = run(python, "-c", "import pool; print(pool.__file__)", cwd=tmp_path, env=env)
    assert Path(where.strip()).is_relative_to(python.parents[1])
    cells = run_notebook(shutil.copy(QUICKSTART, tmp_path), tmp_path, python, env)
    check_quickstart(cells, local_gpus=pool.gpu_count(), cluster_gpus=pool.gpu_count())
    assert pool.__version__ in run(python.with_name("pool"), "--version", env=env)
