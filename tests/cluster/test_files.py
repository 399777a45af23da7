"""`files`, with one node that shares the notebook's folder and one that does not."""

import sys

import pytest

import pool
from tests.support import Cells

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("slurm", "no_pool")]


def test_files_and_their_edits_reach_a_node_without_the_folder(tmp_path, monkeypatch):
    work, python = tmp_path / "work", tmp_path / "python"
    (work / "data").mkdir(parents=True)
    (work / "data" / "n.txt").write_text("1")
    (work / "shipped.py").write_text("def read(): return open('data/n.txt').read()\n")
    python.write_text(f"""#!/bin/sh
[ "$SLURMD_NODENAME" = node1 ] && exec {sys.executable} "$@"
hide='mount -t tmpfs none {work} && cd / && exec "$@"'
exec unshare --mount sh -c "$hide" sh {sys.executable} "$@"
""")
    python.chmod(0o755)
    monkeypatch.chdir(work)
    monkeypatch.syspath_prepend(work)
    with pytest.raises(pool.ConfigError, match=r"`files` names nonesuch\.py"):
        pool.open("slurm", 2, files=["nonesuch.py"])

    with pool.open("slurm", 2, nodes=2, python=str(python), files=["shipped.py", "data"]) as p:
        cells = Cells(p)
        cells("import os, shipped")
        assert [folder == str(work) for folder in cells.values("os.getcwd()")] == [True, False]
        assert cells.values("shipped.read()") == ["1", "1"]
        (work / "data" / "n.txt").write_text("2")
        (work / "shipped.py").write_text("def read(): return int(open('data/n.txt').read())\n")
        assert cells.values("shipped.read()") == [2, 2]
