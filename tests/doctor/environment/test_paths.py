"""Folders with spaces, accents and quotes in their names, and a home that cannot be written."""

import os
import site
import subprocess
import sys
from pathlib import Path

import pytest

import pool
from tests.cluster.conftest import slurm  # noqa: F401

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="uses /proc"),
    pytest.mark.timeout(400),
]

READ_ONLY = "/proc/sys"  # even for root
# Longer than a Unix socket's path may be. Slurm reads a % in a log's name as a pattern.
AWKWARD = "Zoë's études (100%j) 数据 $HOME " + "x" * 80


def run_user(tmp_path, *arguments):
    root = tmp_path / AWKWARD
    work, venv, state, temp = (root / name for name in ("mon travail", "my venv", "état", "t m p"))
    for folder in (work, temp):
        folder.mkdir(parents=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    [packages] = venv.glob("lib/*/site-packages")
    (packages / "ours.pth").write_text(
        f"import site; site.addsitedir({site.getsitepackages()[0]!r})"
    )
    env = {k: v for k, v in os.environ.items() if not k.startswith(("XDG_", "IPYTHON", "JUPYTER"))}
    env |= {"HOME": READ_ONLY, "POOL_STATE_DIR": str(state), "TMPDIR": str(temp)}
    result = subprocess.run(
        [venv / "bin" / "python", Path(__file__).with_name("odd_paths_user.py"), *arguments],
        cwd=work,
        env=env,
        capture_output=True,
        text=True,
        timeout=380,
    )
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    assert result.stdout.endswith("[0-1] é from a worker\nall is well\n")


def test_a_local_pool(tmp_path):
    run_user(tmp_path, "local")


@pytest.mark.cluster
@pytest.mark.usefixtures("slurm")
def test_a_slurm_pool(tmp_path):
    run_user(tmp_path, "slurm", "2")


def test_a_read_only_home_says_where_else_to_keep_the_state(no_pool, monkeypatch):
    monkeypatch.setenv("HOME", READ_ONLY)
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    monkeypatch.delenv("POOL_STATE_DIR")
    assert str(pool.pools()) == "No pool is open."
    with pytest.raises(pool.StartError, match=r"in /proc/sys/\.local/state.*Set POOL_STATE_DIR"):
        pool.open("local", 1)
