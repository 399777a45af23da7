"""The main job, from an installation outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.version import Version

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


def install(python, target, **variables):
    run(python, "-m", "pip", "uninstall", "--quiet", "--yes", "jupyter-pool")
    flags = ("--quiet", "--no-compile")  # most of the dependencies' modules are never imported
    run(python, "-m", "pip", "install", *flags, target, env=os.environ | variables)


def alone(python):
    """With no other programs on the path, `cluster` finds no scheduler."""
    return {**os.environ, "PATH": str(python.parent), "JUPYTER_PATH": ""}


def advice(python):
    program = "from pool._lab import panel_advice; print(panel_advice())"
    return run(python, "-c", program, cwd=python.parent, env=alone(python)).strip()


def check_the_quickstart(python, folder):
    env = alone(python)
    where = run(python, "-c", "import pool; print(pool.__file__)", cwd=folder, env=env)
    assert Path(where.strip()).is_relative_to(python.parents[1])
    cells = run_notebook(shutil.copy(QUICKSTART, folder), folder, python, env)
    check_quickstart(cells, local_gpus=pool.gpu_count(), cluster_gpus=pool.gpu_count())
    assert pool.__version__ in run(python.with_name("pool"), "--version", env=env)


def test_a_wheel_carries_the_panel(python, tmp_path):
    run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", ROOT)
    install(python, *(tmp_path / "dist").glob("*.whl"))
    check_the_quickstart(python, tmp_path)

    prefix = python.parents[1]
    bundle = prefix / "share" / "jupyter" / "labextensions" / "jupyter-pool"
    package = json.loads((bundle / "package.json").read_text())
    assert (bundle / package["jupyterlab"]["_build"]["load"]).is_file()
    assert Version(package["version"]) == Version(pool.__version__)  # npm spells .dev0 its own way
    config = prefix / "etc" / "jupyter" / "jupyter_server_config.d" / "jupyter-pool.json"
    assert json.loads(config.read_text())["ServerApp"]["jpserver_extensions"]["pool._lab"]
    assert advice(python) == "None"


def test_a_git_url_installs_without_node(python, tmp_path):
    (programs := tmp_path / "bin").mkdir()
    (programs / "git").symlink_to(shutil.which("git"))
    install(python, f"git+{ROOT.as_uri()}", PATH=str(programs))
    check_the_quickstart(python, tmp_path)
    assert "Node.js" in advice(python)


def test_a_git_url_installs_when_npm_has_no_network(python, tmp_path):
    offline = {"npm_config_offline": "true", "npm_config_cache": str(tmp_path)}
    install(python, f"git+{ROOT.as_uri()}", **offline)
    assert "ENOTCACHED" in "".join(log.read_text() for log in tmp_path.glob("_logs/*"))
    assert "Node.js" in advice(python)
