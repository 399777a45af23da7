"""Objects that equal only themselves: np.nan, and keys such as models."""

import collections
import math

import numpy as np
import pandas as pd
import pytest

import pool
from tests.tasks.conftest import Notebook
from tests.tasks.test_parfor import compare_with_serial

pytestmark = pytest.mark.filterwarnings("error::pool.PoolWarning")


def test_nan_is_one_key_and_is_itself(notebook):
    notebook["s"] = pd.Series(["a", np.nan, "b", np.nan, np.nan])
    notebook["c"] = collections.Counter()
    notebook.here("seen, r, table = set(), [], {np.nan: 0}")
    notebook.parfor("""
        for v in s:
            c[v] += 1
            seen.add(v)
            r.append((v is np.nan, v in [np.nan, ''], table.get(v)))
    """)
    assert notebook["c"] == {"a": 1, np.nan: 3, "b": 1}
    assert notebook["seen"] == {"a", np.nan, "b"}
    assert notebook["r"][:2] == [(False, False, None), (True, True, 0)]


def test_nan_in_map_futures_and_blocks(p, cells):
    other = float("nan")
    found = p.map(lambda v: (v is np.nan, v), [np.nan, math.nan, other])
    assert found[:2] == [(True, np.nan), (False, math.nan)]
    assert not found[2][0]
    assert p.submit(lambda v: v, np.nan).result() is np.nan
    cells.here("import numpy as np\ninner = [np.nan]; outer = [np.nan, inner]")
    assert cells.values("outer[0] is inner[0] is np.nan and outer[1] is inner") == [True] * 4


MODELS = """
    import collections, dataclasses, pandas as pd
    from collections import Counter, defaultdict
    class Model:
        def __init__(self, name): self.name = name
        def __repr__(self): return f"{self.name}{'' if any(self is m for m in models) else '?'}"
    @dataclasses.dataclass(frozen=True)
    class Run:
        model: Model
    models = [Model(name) for name in "ab"]
    weights = {m: ord(m.name) for m in models}
"""
FOLDS = "for fold in range(5):\n for m in models: "
KEYED = {
    "groups": ("defaultdict(list)", FOLDS + "d[m].append(fold)"),
    "filled": ("{m: [] for m in models}", FOLDS + "d[m].append(fold)"),
    "get": ("{}", FOLDS + "d[m] = d.get(m, 0) + 1"),
    "setdefault": ("{}", FOLDS + "d.setdefault(m, []).append(np.nan)"),
    "tuples": ("Counter()", FOLDS + "k = m, fold % 2; d[k] += 1; d[m, 0] += 1"),
    "dataclass": ("Counter()", FOLDS + "d[Run(m)] += 1"),
    "nested": ("[Counter() for _ in range(5)]", FOLDS + "d[fold][m] += 1"),
    "nested echo": ("[dict(weights) for _ in range(5)]", FOLDS + "d[fold][m] = d[fold][m] + 1"),
    "items": ("{}", "for m in models * 3: d[m] = m.name"),
    "filled items": ("{m: [] for m in models}", "for m in models: d[m].append(1)"),
    "echoed items": ("dict(weights)", "for m in models: d[m] = d[m] + 1"),
    "sliced input": ("{}", "for m in models: d[m] = weights[m]"),
    "its length": ("{}", "for m in models: d[m] = len(weights) + sum(weights.values())"),
    "an input's inner keys": (
        "[]; rows = [dict(weights) for _ in range(5)]",
        FOLDS + "d.append(rows[fold][m])",
    ),
    "counted": ("Counter()", "for i in range(5): d.update(models)"),
    "added counters": ("Counter()", "for i in range(5): d += Counter(models)"),
    "pairs": (
        "{}",
        "for i in range(5): d.update((m, i) for m in models); d.update({models[0]: 9})",
    ),
    "set": ("set()", "for i in range(5): d.add(models[0]); d |= {models[0]}"),
    "union": ("frozenset()", "for i in range(5): d = d.union([models[0]])"),
    "discard": ("set(models)", "for m in models: d.discard(m)"),
    "sets in a dict": ("defaultdict(set)", "for i in range(5): d[0].add(models[1])"),
    "a frame's rows": (
        "pd.DataFrame({'n': 0}, models)",
        "for m in models * 2: d.loc[m, 'n'] += 1",
    ),
    "made in the loop": ("Counter()", "for i in range(5): m = Model(i); d[m] += 1; d[m] += 1"),
    "functions": ("Counter(); fs = [lambda: 1]", "for i in range(5): d[fs[0]] += 1"),
}


@pytest.mark.parametrize(("start", "loop"), KEYED.values(), ids=KEYED)
def test_keys_are_the_notebooks_own_objects(p, start, loop):
    ours, serial = Notebook(p), Notebook(p)
    for notebook in (ours, serial):
        notebook.here(MODELS)
        notebook.here(f"d = {start}")
    serial.here(loop)
    ours.parfor(loop)
    if "fs" in ours:
        assert ours["d"] == {ours["fs"][0]: 5}
    else:
        assert repr(ours["d"]) == repr(serial["d"])


@pytest.mark.parametrize(
    "loop",
    [
        "for m in models: out.append(weights.get(m))",
        "for m in models: out.append(weight(m))",
        "for i, m in enumerate(models): out.append(m in chosen)",
        "for m in models: weights[m] = abs(weights[m])",
    ],
)
def test_a_lookup_that_would_miss_is_refused(notebook, loop):
    notebook.here(MODELS)
    notebook.here("out, chosen = [], set(models)\ndef weight(m): return weights.get(m)")
    with pytest.raises(pool.ConfigError, match="Use a name or an index as the key"):
        notebook.parfor(loop)
    assert notebook["out"] == []
    with pytest.warns(pool.PoolWarning, match="keys in `weights`"):
        notebook.pool.map(notebook["weight"], notebook["models"])


def test_keys_that_arrive_as_themselves_are_looked_up(p):
    setup = "d, r = {int: 1, np.sin: 2, os.path.join: 3}, []"
    compare_with_serial(p, setup, "for k in list(d): r.append(d.get(k))")
