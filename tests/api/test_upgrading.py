"""A kept pool, when it meets another release."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec import msgpack

import pool
from pool._client import workers
from pool._protocol.work import REQUEST_HEADER, Block, Forget, encode_request
from tests.support import until

pytestmark = pytest.mark.slow

PROGRAM = """
import os, pathlib, pool

def first_used_late():
    from pool._doctor.environment.collect import describe
    return describe.__doc__

def newer():
    import pool._newer

installed = pathlib.Path(pool.__file__).parent
with pool.open("local", 1, name="upgraded", keep=True) as p:
    before = first_used_late()
    assert installed.parent == pathlib.Path(os.environ["PYTHONPATH"])
    (installed / "_doctor/environment/collect/describe.py").write_text("'the next release'")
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


PROJECT = Path(pool.__file__).parents[1]
RELEASES = {
    "0.1.0": "3fa0cf056ec5fe2f4306423cffad19d5920b4a1b",
    "0.1.1": "79b483dda508650831f75c737a600158165e0538",
}

SHELL = """
import sys, numpy as np, pool, pytest
from IPython import InteractiveShell

def run(cell):
    InteractiveShell.instance(user_ns=globals()).run_cell(cell).raise_error()

run("%load_ext pool")
"""

KEEP = """
run("%pool open local 2 --name older --keep")
run('''%%spmd
import dataclasses, functools, pandas, threading
@dataclasses.dataclass
class Model:
    weights: list
    @functools.cached_property
    def total(self):
        return scale * sum(self.weights)
scale, lock = 10, threading.Lock()
x, large = np.full(3, spmd.rank + 1), np.arange(1e6) * spmd.rank
model, frame = Model([1, 2]), pandas.DataFrame({"rank": [spmd.rank]})
print("said before")
''')
pool.current().map(abs, range(5))
"""

READ = """
frame = "in use"
run("%pool attach older")
p = pool.current()
assert (p.state, p.size, isinstance(p, pool.Pool)) == ("open", 2, True)
assert [own.tolist() for own in x] == [[1, 1, 1], [2, 2, 2]] and scale == [10, 10]
assert np.array_equal(large[1], np.arange(1e6)) and large[1].flags.writeable
assert model[0] == model[1] and model[1].total == 30
assert frame == "in use" and frame_1[1]["rank"].tolist() == [1]
with pytest.raises(pool.TransferError, match="`lock` on worker 0 .*cannot pickle.*detach"):
    lock[0]
for attempt in [
    lambda: run("%%spmd\\nx = 0"),
    lambda: run("%%parfor\\nfor i in range(2): pass"),
    lambda: p.spmd(print),
    lambda: p.submit(print),
    lambda: p.zeros(2),
    lambda: p.client,
    lambda: x.__setitem__(0, 1),
    x.to_dask, p.doctor, p.restart, p.repair,
]:
    with pytest.raises(pool.ConfigError, match="(?s)Nothing was run.*%pool close.*--name older"):
        attempt()
assert "said before" in p.logs() and "ready" in repr(p)
assert (stacks := p.stacks()) == "[0-1] idle", stacks
run("del large")
"""

GO_ON = """
run("%pool attach older")
run("%%spmd\\ntotal = spmd.plus(x.sum() + large[1])")
assert total == [10, 10] and lock.exists(0)
"""

REPLACE = """
run("%pool open local 2 --name older --keep")
saved = x.gather()
run("%pool close")
with pytest.raises(pool.PoolClosedError):
    large[0]
run("%pool open local 2 --name older --keep")
run("%%spmd\\nx = saved[spmd.rank] * 2")
assert x[1].tolist() == [4, 4, 4]
"""


def python(installed, *words):
    env = os.environ | {"PYTHONPATH": str(installed)}
    command = [sys.executable, "-P", *words]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(release, folder):
    """From the repository's history. "next" is today's source with a change."""
    folder.mkdir(exist_ok=True)
    for package in ("pool", "magics"):
        shutil.rmtree(folder / package, ignore_errors=True)
        if release == "next":
            shutil.copytree(PROJECT / package, folder / package)
    if release == "next":
        (folder / "pool/_newer.py").write_text("'a module of the next build'")
        return folder
    export = ["git", "-C", PROJECT, "archive", "-o", folder / "old.tar", RELEASES[release]]
    if subprocess.run([*export, "pool", "magics"]).returncode:
        pytest.skip("needs the repository's history")
    subprocess.run(["tar", "-xf", "old.tar"], cwd=folder, check=True)
    return folder


@pytest.fixture
def closing(no_pool):
    yield
    python(PROJECT, "-m", "pool", "close", "older")
    shutil.rmtree(Path(os.environ["POOL_STATE_DIR"], "pools", "older"))  # 0.1 cannot replace it


@pytest.mark.parametrize("release", ["0.1.1", "next"])
def test_a_pool_of_another_release_is_read_and_not_harmed(closing, tmp_path, release):
    other = install(release, tmp_path)
    python(other, "-c", SHELL + KEEP)
    assert "older" in python(PROJECT, "-m", "pool", "list")
    assert "said before" in python(PROJECT, "-m", "pool", "logs", "older")
    said = python(PROJECT, "-c", SHELL + READ)
    assert f"and this is jupyter-pool {pool.__version__}" in said
    assert "Composites are back, for reading: frame (as frame_1), large, lock, model," in said
    python(other, "-c", SHELL + GO_ON)


MOVE = """
run("%pool attach older")
with pytest.raises(pool.PoolError, match="`lock` cannot be saved"):
    run(f"%pool save {sys.argv[1]}")
del lock
run(f"%pool save {sys.argv[1]}")
run("%pool close")
run("%pool open local 3 --name older --keep")
run(f"%pool restore {sys.argv[1]}")
assert x[1].tolist() == [2, 2, 2] and model[0].weights == [1, 2]
assert ramp.chunks[1] == (2, 2, 2) and ramp.compute().tolist() == [list(range(6))]
"""


def test_a_pool_of_another_release_is_saved_and_restored(closing, tmp_path):
    keep_array = "run('ramp = pool.current().distribute(np.arange(6)[None], axis=1)')"
    python(PROJECT, "-c", SHELL + KEEP + keep_array)
    python(install("next", tmp_path), "-c", SHELL + MOVE, tmp_path / "saved")


def test_the_first_release_gives_up_its_values_after_an_upgrade_in_place(closing, tmp_path):
    # Its processes are not pinned to their release, so they would go on to load the new files.
    python(install("0.1.0", tmp_path), "-c", SHELL + KEEP)
    said = python(install("next", tmp_path), "-c", SHELL + REPLACE)
    assert "was opened by jupyter-pool 0.1, and" in said


def test_an_older_release_refuses_a_pool_of_this_one(no_pool, tmp_path):
    attach = "import pool, pytest; print(pytest.raises(pool.PoolError, pool.attach, 'newer').value)"
    with pool.open("local", 1, name="newer", keep=True) as p:
        assert "opened by a newer jupyter-pool" in python(install("0.1.1", tmp_path), "-c", attach)
        assert p.spmd(lambda: 1) == [1]


def test_a_kernel_that_was_upgraded_beneath_is_told_to_restart(no_pool, monkeypatch):
    monkeypatch.setattr("pool._state.release.__version__", "0.1.9")
    with pytest.raises(pool.StartError, match=r"was running 0\.1\.9\. Restart its kernel"):
        pool.open("local", 1)


def test_another_python_runs_no_code(no_pool):
    p = pool.open("local", 1, name="other-python", keep=True)
    p.detach()
    path = Path(os.environ["POOL_STATE_DIR"], "pools", p.name, "record.json")
    record = json.loads(path.read_text())
    record["release"][1] = "3.99"
    path.write_text(json.dumps(record))
    with pool.attach(p.name) as p, pytest.raises(pool.ConfigError, match=r"Python 3\.99, and"):
        p.spmd(print)


@pytest.mark.parametrize(
    ("unreadable", "said"),
    [(msgpack.encode({"type": "Gone"}), "Gone"), (msgpack.encode(7), "got `int`")],
)
def test_a_worker_answers_what_it_cannot_read_and_lives(cells, monkeypatch, unreadable, said):
    def spoil(request):
        header = encode_request(request)[: REQUEST_HEADER.size]
        return header + unreadable if isinstance(request, Block | Forget) else b"short"

    cells("kept, other = [spmd.rank], []")
    with monkeypatch.context() as patch:
        patch.setattr(workers, "encode_request", spoil)
        del cells.namespace["other"]
        with pytest.raises(pool.TransferError, match=f"reading the notebook's request.*{said}"):
            cells("kept = 0")
    until(lambda: "failed reading" in cells.pool.logs(0), "the word on the request to forget")
    assert cells.values("kept[0]") == [0, 1, 2, 3]
