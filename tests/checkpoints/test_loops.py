"""`--checkpoint` for loops."""

import collections
import importlib
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import pool
from pool._checkpoints.digests import Digests

LOOP = """
for i in range(count):
    step(i)
    x = spmd.rng.random() * scale
    total += x
    out[i] = Result(x)
    seen[i % 3] = i
"""
PRELUDE = """
import dataclasses, os
from pool import spmd
@dataclasses.dataclass
class Result:
    x: float
def step(i):
    assert not os.path.exists(f"{marks}/fail-{i}")
    with open(f"{marks}/ran", "a") as log:
        print(i, file=log)
count, scale, total, out, seen = 40, 3, 0.0, [None] * 40, {}
"""


def fresh(marks):
    exec(PRELUDE, namespace := {"__name__": "__main__", "marks": str(marks)})
    return namespace


def outputs(namespace):
    assert all(type(result) is namespace["Result"] for result in namespace["out"])
    return namespace["total"], [r.x for r in namespace["out"]], list(namespace["seen"].items())


def test_a_parfor_does_only_the_rest_and_gives_the_uninterrupted_result(p, tmp_path):
    p.parfor(LOOP, whole := fresh(tmp_path), seed=1)
    (log := tmp_path / "ran").unlink()
    (failure := tmp_path / "fail-25").touch()
    with pytest.raises(pool.LoopError, match="Run it again to do the rest"):
        p.parfor(LOOP, same := fresh(tmp_path), seed=1, checkpoint=tmp_path / "c", workers=1)
    assert same["total"] == 0
    failure.unlink()
    p.parfor(LOOP, same, seed=1, checkpoint=tmp_path / "c")
    assert outputs(same) == outputs(whole)
    ran = collections.Counter(map(int, log.read_text().split()))
    # The chunk that failed runs again, and no chunk is more than half of a worker's share.
    assert len(ran) == 40 and {i for i in ran if ran[i] > 1} <= set(range(6, 25))

    log.unlink()
    next(tmp_path.glob("c/*/0-*")).write_text("damaged")
    p.parfor(LOOP, new := fresh(tmp_path), seed=1, checkpoint=tmp_path / "c")
    assert outputs(new) == outputs(whole) and log.read_text() == "0\n"


@pytest.mark.parametrize(
    ("change", "differs"),
    [
        ("scale = 4", "`scale`"),
        ("count = 39", "the items"),
        ("def step(i): pass", "`step`"),
        ("seed = 2", "the seed"),
        ("LOOP = LOOP.replace('i % 3', 'i % 4')", "the code"),
    ],
)
def test_another_loops_folder_is_refused_with_what_differs(p, tmp_path, change, differs):
    p.parfor(LOOP, fresh(tmp_path), seed=1, checkpoint=tmp_path / "c")
    exec(change, changed := fresh(tmp_path) | {"seed": 1, "LOOP": f"# a comment{LOOP}"})
    with pytest.raises(pool.ConfigError, match=f"What differs: [^.]*{differs}"):
        p.parfor(changed["LOOP"], changed, seed=changed["seed"], checkpoint=tmp_path / "c")


def test_map_tries_failed_items_again(no_pool, tmp_path):
    def work(i):
        if i % 100 == 7 and not (tmp_path / "fixed").exists():
            raise ValueError(i)
        (tmp_path / f"ran-{i}").touch(exist_ok=False)
        return i, np.random.random()

    with pool.open("local", 2, seed=4) as p:
        first = p.map(work, range(300), checkpoint=tmp_path / "c", errors="return")
        (tmp_path / "fixed").touch()
        second = p.map(work, range(300), checkpoint=tmp_path / "c")
    assert [i for i in range(300) if first[i] != second[i]] == [7, 107, 207]
    with pool.open("local", 1, seed=4) as p:
        assert second == p.map(lambda i: (i, np.random.random()), range(300))


def test_a_constant_counts_as_it_was_made_and_not_as_its_variables_are_now(p, tmp_path):
    weights = [1]
    old = p.constant(lambda: weights[0])

    def run(constant):
        return p.map(lambda i: i * constant.value, range(3), checkpoint=tmp_path)

    weights[0] = 10
    assert run(old) == run(old) == [0, 1, 2]
    with pytest.raises(pool.ConfigError, match="What differs"):
        run(p.constant(lambda: weights[0]))


def test_what_cannot_be_compared_or_kept_is_refused(p, tmp_path):
    own = p.constant(p.spmd(int))
    with pytest.raises(pool.ConfigError, match="its values are on the workers"):
        p.map(lambda i: own.value, range(3), checkpoint=tmp_path)
    namespace = {
        "models": [type("M", (), {"__module__": "__main__"})() for _ in range(2)],
        "scores": {},
    }
    with pytest.raises(pool.LoopError, match="compares by identity"):
        p.parfor("for m in models: scores[m] = 1", namespace, checkpoint=tmp_path)


FINGERPRINTS = """
import collections, dataclasses, enum, functools, pathlib, re, sys, numpy as np, pandas as pd
from pool._checkpoints.digests import Digests
n = int(sys.argv[1])
@dataclasses.dataclass
class Settings:
    rate: float = 0.5
    @property
    def twice(self): return self.rate * n in {"a", "b", "c"}
class Colour(enum.Enum):
    RED = n
Pair = collections.namedtuple("Pair", "a b")
cycle = [n]; cycle.append(cycle)
@functools.cache
def cached(x, y=n): return x
@functools.wraps(re.escape)
def wrapper(text, times=n): return re.escape(text) * times
def tagged(): return tagged.scale
tagged.scale = n
@functools.singledispatch
def dispatched(x): return 0
dispatched.register(int, lambda x, y=n: y)
if "x" in globals(): dispatched(1.5)
for value in [
    {"alpha", "beta", "gamma", str(n)}, np.arange(6).reshape(2, 3).T * n, Settings(n), Colour.RED,
    pd.DataFrame({"x": [n], "t": ["text"]}), Pair(n, {"k": [1.5]}), cycle, cached, range(n),
    functools.partial(np.add, n), re.compile(str(n)), pathlib.Path(str(n)), np.float32(n),
    collections.defaultdict(list, a=[n]), np.array([n, "a"], object), wrapper, tagged, dispatched,
]:
    print(Digests().hex_of(value))
"""


def test_fingerprints_hold_from_one_kernel_to_the_next_and_see_each_change():
    def taken(n, hash_seed, before=""):
        command = [sys.executable, "-c", before + FINGERPRINTS, str(n)]
        env = os.environ | {"PYTHONHASHSEED": hash_seed}
        return subprocess.check_output(command, env=env, text=True).split()

    first = taken(1, "1")
    assert taken(1, "2", before="\n\nx = [object() for _ in range(99)]") == first
    assert [a == b for a, b in zip(first, taken(2, "1"), strict=True)] == [False] * 18


def test_an_input_that_is_only_measured_is_tied_too(p, tmp_path):
    loop = "for i in range(4): total += len(data)"
    p.parfor(loop, {"data": np.ones(10), "total": 0}, checkpoint=tmp_path)
    with pytest.raises(pool.ConfigError, match="What differs: `data`"):
        p.parfor(loop, {"data": np.ones(99), "total": 0}, checkpoint=tmp_path)


def test_a_loop_that_has_saved_nothing_does_not_claim_its_folder(p, tmp_path):
    loop, namespace = "for i in range(4): total += i / scale", {"scale": 0, "total": 0}
    with pytest.raises(pool.LoopError):
        p.parfor(loop, namespace, checkpoint=tmp_path)
    namespace["scale"] = 2
    p.parfor(loop, namespace, checkpoint=tmp_path)
    assert namespace["total"] == 3


def test_a_fingerprint_follows_a_local_modules_imports(tmp_path, monkeypatch):
    (tmp_path / "tied_model.py").write_text("def f():\n    import tied_helper\n")
    (helper := tmp_path / "tied_helper.py").write_text("x = 1")
    monkeypatch.syspath_prepend(tmp_path)
    function = importlib.import_module("tied_model").f
    before = Digests().of(function)
    helper.write_text("x = 2")
    assert Digests().of(function) != before


def test_a_fingerprint_follows_a_folder_that_has_no_init(tmp_path, monkeypatch):
    (tmp_path / "tied_folder").mkdir()
    (model := tmp_path / "tied_folder" / "model.py").write_text("def f(): return 1")
    monkeypatch.syspath_prepend(tmp_path)
    importing = compile("from tied_folder import model", "<cell>", "exec")
    unloaded = Digests().of(importing)
    function = importlib.import_module("tied_folder.model").f
    before = Digests().of(function)
    assert Digests().of(importing) == unloaded
    model.write_text("def f(): return 2")
    assert Digests().of(function) != before
    assert Digests().of(importing) != unloaded


def test_a_fingerprint_follows_the_module_of_a_closure(tmp_path, monkeypatch):
    text = "def helper(): return {}\ndef make(): return lambda: helper()"
    (source := tmp_path / "tied_maker.py").write_text(text.format(1))
    monkeypatch.syspath_prepend(tmp_path)
    closure = importlib.import_module("tied_maker").make()
    before = Digests().of(closure)
    source.write_text(text.format(2))
    assert Digests().of(closure) != before


def test_one_set_of_fingerprints_reads_a_module_once(tmp_path, monkeypatch):
    (source := tmp_path / "tied_once.py").write_text("def f(): pass\ndef g(): pass")
    monkeypatch.syspath_prepend(tmp_path)
    module, digests = importlib.import_module("tied_once"), Digests()
    alone = Digests().hex_of(module.g)
    digests.hex_of(module.f)
    source.unlink()
    assert digests.hex_of(module.g) == alone


def test_a_fingerprint_ignores_the_gaps_in_a_structured_array():
    dtype = np.dtype("u1,f8", align=True)
    first, second = (np.full(32, byte, np.uint8).view(dtype) for byte in (0, 255))
    first[:] = second[:] = 1, 2.0
    assert Digests().of(first) == Digests().of(second)
    second["f1"][1] = 3
    assert Digests().of(first) != Digests().of(second)


SAMPLE = """
import numpy as np
from pool import spmd
weights = np.arange(4.0)
def draw(i):
    return i, float(weights[i] + spmd.rng.random())
"""


def run_sample(p, folder):
    exec(SAMPLE, namespace := {"__name__": "__main__"})
    return p.map(namespace["draw"], range(4), seed=1, checkpoint=folder, progress=False)


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="it holds code of Python 3.11")
def test_a_loop_of_format_1_still_resumes(p, tmp_path, capsys):
    folder = shutil.copytree(Path(__file__).with_name("format-1") / "loop", tmp_path / "stored")
    assert run_sample(p, folder) == run_sample(p, tmp_path / "new")
    assert "Resumed: 3 of 4" in capsys.readouterr().out


def test_an_iteration_that_catches_its_interrupt_is_not_saved(p, tmp_path):
    def train(item, folder=tmp_path):
        try:
            if item == 0 and not (folder / "failed").exists():
                (folder / "began").touch()
                time.sleep(60)
        except KeyboardInterrupt:
            return "half"
        if item == 1 and not (folder / "failed").exists():
            while not (folder / "began").exists():
                time.sleep(0.01)
            (folder / "failed").touch()
            raise ValueError
        return "whole"

    with pytest.raises(ValueError):
        p.map(train, range(2), checkpoint=tmp_path / "run")
    assert p.map(train, range(2), checkpoint=tmp_path / "run") == ["whole"] * 2
