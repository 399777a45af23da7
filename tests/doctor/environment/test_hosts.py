"""Hosts that really differ, and other real Pythons. prepare-environment.sh installs those."""

import os
import re
import sys
from pathlib import Path
from shlex import quote

import cloudpickle
import numpy as np
import pytest

import pool
from tests.cluster.conftest import slurm  # noqa: F401
from tests.doctor.environment import builds
from tests.doctor.environment.builds import causes

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("no_pool")]

TESTBED = Path(os.environ.get("TESTBED_DIR", "/var/tmp/pool-testbed"), "environment")
OURS = "{}.{}".format(*sys.version_info)


@pytest.mark.usefixtures("slurm")
def test_what_one_node_lacks_is_named_with_the_node(tmp_path, monkeypatch, capfd):
    system, spare, work = tmp_path / "system", tmp_path / "spare", tmp_path / "work"
    needed = builds.library(system / "libsolver.so.3", "solve")
    builds.module(tmp_path, "fast", "solve", needed, f"-Wl,-rpath,{system}")
    builds.program(tmp_path / "solver", "solve", needed, f"-Wl,-rpath,{system}")
    work.mkdir()
    (work / "data.csv").touch()
    monkeypatch.chdir(work)
    monkeypatch.syspath_prepend(tmp_path)
    # node2 has its own empty folders in place of those two, and an older NumPy and cloudpickle.
    hide = f"mount -t tmpfs none {system} && mount -t tmpfs none {work} && cd {work}"
    python = builds.script(
        tmp_path / "python",
        f"""#!/bin/sh
[ "$SLURMD_NODENAME" = node1 ] && exec {sys.executable} "$@"
export PYTHONPATH={quote(str(TESTBED / "older"))}
exec unshare --mount sh -c '{hide} && exec "$@"' sh {sys.executable} "$@"
""",
    )
    p = pool.open("slurm", 4, nodes=2, python=python, env={"LD_LIBRARY_PATH": spare})
    warnings = capfd.readouterr().err
    assert "node1" not in warnings
    assert re.search(
        rf"Workers 2-3 on node2 have numpy [\d.]+ \(this notebook: {np.__version__}\) and "
        rf"cloudpickle 3\.0\.0 \(this notebook: {cloudpickle.__version__}\)",
        warnings,
    )
    found = causes(p.doctor("env"))
    assert set(found[2, 3]) - set(found[0, 1]) == {"core-package-differs", "folder-not-shared"}

    for target in ("fast", str(tmp_path / "solver")):
        report = p.doctor("env", target)
        assert causes(report) == {(0, 1): [], (2, 3): ["missing-library"]}
        assert str(report).splitlines()[:2] == [
            f"Workers 2-3 on node2: {target} fails.",
            "  Problem: the shared library libsolver.so.3 cannot be found (missing-library)",
        ]
        assert f"the notebook loads {needed}" in str(report)
    with pytest.raises(pool.SpmdError, match=r"libsolver\.so\.3") as caught:
        p.spmd(__import__, "fast")
    assert set(caught.value.errors) <= {2, 3}

    builds.library(spare / "libsolver.so.3", "solve")
    assert p.doctor("env", "fast").ok


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("too-old", rf"is older than 3\.11, and this notebook runs {OURS}\. Set `python`"),
        ("other", rf"run Python 3\.\d+ with .* this notebook runs Python {OURS} .*Set `python`"),
    ],
    ids=["too-old", "other"],
)
def test_another_python_is_refused_with_the_cause(name, message):
    with pytest.raises(pool.StartError, match=message):
        pool.open("local", 1, python=TESTBED / name / "bin" / "python")
