"""A kept pool, when the installed files change beneath it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pool

PROGRAM = """
import os, pathlib, pool

def first_used_late():
    from pool._environment import describe
    return describe.__doc__

def newer():
    import pool._newer

installed = pathlib.Path(pool.__file__).parent
with pool.open("local", 1, name="upgraded", keep=True) as p:
    before = first_used_late()
    assert installed.parent == pathlib.Path(os.environ["PYTHONPATH"])
    (installed / "_environment/describe.py").write_text("'the next release'")
    (installed / "_newer.py").touch()
    for _ in range(2):
        assert p.spmd(first_used_late) == [before]
        p.restart()
    try:
        p.spmd(newer)
    except ModuleNotFoundError as error:
        print(error)
"""


def test_it_stays_on_the_release_that_opened_it(no_pool, tmp_path):
    shutil.copytree(Path(pool.__file__).parent, tmp_path / "pool")
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    said = subprocess.check_output([sys.executable, "-P", "-c", PROGRAM], env=env, text=True)
    assert f"runs jupyter-pool {pool.__version__}, which has no pool._newer" in said
