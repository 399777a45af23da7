"""A kept pool, when the installed files change beneath it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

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


# The one release whose kept pools are not pinned: their workers go on to load today's modules.
UNPINNED_RELEASE = "3fa0cf056ec5fe2f4306423cffad19d5920b4a1b"

SHELL = """
import sys, numpy as np, pool
from IPython import InteractiveShell

def run(cell):
    InteractiveShell.instance(user_ns=globals()).run_cell(cell).raise_error()

run("%load_ext pool")
"""

KEEP = """
assert pool.__version__ == "0.1.0"
p = pool.open("local", 2, name="older", keep=True)
run("%%spmd\\nx = np.full(3, spmd.rank + 1)")
if "True" in sys.argv:
    p.map(abs, range(50))
"""

ATTACH = """
run("%pool attach older")
p = pool.current()
run("%%spmd\\ny = spmd.plus(x)")
assert y[1].tolist() == [3, 3, 3]
assert p.map(lambda i: i * i, range(50)) == [i * i for i in range(50)]
assert p.submit(pow, 2, 5).result() == 32
run("total, out = 0, {}")
run("%%parfor\\nfor i in range(50):\\n    total += i\\n    out[i] = -i")
assert (total, out) == (1225, {i: -i for i in range(50)})
doubled = p.distribute(np.arange(10)) * 2
assert doubled.sum().compute() == 90
run("%%spmd\\nz = spmd.plus(spmd.local_part(doubled).sum())")
assert z[0] == 90
"""


@pytest.mark.parametrize("has_mapped", [False, True])
def test_a_pool_of_the_first_release_still_works(no_pool, tmp_path, has_mapped):
    project = Path(pool.__file__).parents[1]
    export = ["git", "-C", project, "archive", "-o", tmp_path / "old.tar", UNPINNED_RELEASE]
    if subprocess.run([*export, "pool", "magics"]).returncode:
        pytest.skip("needs the repository's history")
    subprocess.run(["tar", "-xf", "old.tar"], cwd=tmp_path, check=True)

    def python(*words):
        env = os.environ | {"PYTHONPATH": str(tmp_path)}
        return subprocess.run([sys.executable, "-B", "-P", *words], env=env).returncode

    try:
        assert python("-c", SHELL + KEEP, str(has_mapped)) == 0
        for package in ("pool", "magics"):
            shutil.rmtree(tmp_path / package)
            shutil.copytree(project / package, tmp_path / package)
        assert python("-c", SHELL + ATTACH) == 0
    finally:
        python("-m", "pool", "close", "older")
