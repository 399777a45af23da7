"""%%parfor gives the serial loop's results."""

import pickle
import textwrap

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pool
from tests.tasks.conftest import Notebook

pytestmark = pytest.mark.filterwarnings("error::pool.PoolWarning")


def assert_same(ours, serial):
    assert type(ours) is type(serial)
    if isinstance(serial, np.ndarray):
        np.testing.assert_array_equal(ours, serial, strict=True)
    elif isinstance(serial, pd.DataFrame):
        pd.testing.assert_frame_equal(ours, serial, check_exact=True)
    elif isinstance(serial, dict):
        assert_same(list(ours.items()), list(serial.items()))
    elif isinstance(serial, list | tuple):
        for pair in zip(ours, serial, strict=True):
            assert_same(*pair)
    else:
        assert ours == serial


def compare_with_serial(p, setup, loop):
    ours, serial = Notebook(p), Notebook(p)
    for notebook in (ours, serial):
        notebook.here("import collections, io, itertools, types\nimport pandas as pd")
        before = set(notebook.namespace)
        notebook.here(setup)
    names = [n for n in serial.namespace.keys() - before if not n.startswith("_")]
    serial.here(loop)
    ours.parfor(loop)
    for name in names:
        if not callable(serial[name]):
            assert_same(ours[name], serial[name])


def test_example_8_parfor_classes(notebook):
    notebook.here("t, s, c, v, b = -1, 5, 3, [], np.zeros(10)")
    notebook.parfor("""
        for i in range(1, 11):
            t = i**2
            b[i - 1] = c * t
            s = s + i
            v.append(i)
    """)
    assert (notebook["t"], notebook["s"], notebook["v"]) == (-1, 60, list(range(1, 11)))
    assert list(notebook["b"]) == [3 * i**2 for i in range(1, 11)]
    assert notebook["b"].sum() == 1155
    assert "i" not in notebook.namespace


IDIOMS = {
    "words": ("s = ''", "for w in (c * 2 for c in 'generator'): s = w + s"),
    "two outputs": ("a, b = [0] * 9, {}", "for i in range(9): a[i], (b[i], _) = i, divmod(i, 2)"),
    "counts": ("d = {}", "for w in 'abracadabra': d[w] = d.get(w, 0) + 1"),
    "counts by key": ("d = dict.fromkeys('abc', 0)", "for w in 'abcab': d[w] = d[w] + 1"),
    "groups": ("d = {}", "for i in range(9): d.setdefault(i % 2, []).append(i)"),
    "rows": (
        "m = np.zeros((5, 3))",
        "for i in range(5):\n for j in range(m.shape[1]): m[i, j] = i * j",
    ),
    "columns": ("m = np.arange(12.).reshape(3, 4)", "for j in range(4): m[:, j] = m[::-1, j] * j"),
    "last axis": ("m = np.ones((2, 3, 4))", "for k in range(4): m[..., k] = m[..., k].sum() + k"),
    "grid": (
        "m = np.arange(6).reshape(2, 3)",
        "for i, j in itertools.product(range(2), range(3)): m[i, j] = m[i, j] ** 2 / 2",
    ),
    "a stored value is cast": (
        "a, r = np.zeros(4, int), []",
        "for i in range(4): a[i] = i / 2; r.append(a[i])",
    ),
    "running sum along a row": (
        "m = np.ones((4, 5))",
        "for i in range(4):\n for j in range(1, 5): m[i, j] += m[i, j - 1]",
    ),
    "a row changed by a method": (
        "m = -np.arange(12).reshape(4, 3)",
        "for i in range(4): m[i].sort()",
    ),
    "folds": ("y = np.zeros(6)", "for k in np.split(np.arange(6), 3): y[k] = k.sum()"),
    "negative indexes": ("a = list(range(5))", "for i in range(5): a[-1 - i] = a[-1 - i] * i"),
    "a guarded index": ("a, r = [4, 5], []", "for i in range(5):\n if i < len(a): r.append(a[i])"),
    "neighbours": ("a, d = np.arange(9) ** 2, []", "for i in range(8): d.append(a[i + 1] - a[i])"),
    "enumerate": ("a = [1, 2, 3]", "for i, x in enumerate(a): a[i] = x * 2"),
    "a reused buffer": (
        "m, s = np.zeros((3, 2, 2)), 0",
        "for i in range(3):\n r = np.zeros(2)\n for j in (0, 1): r += i; m[i, j] = r; s = s + r",
    ),
    "filled after it is stored": (
        "a, b = [], [None] * 3",
        "for i in range(3): r = []; a.append(r); b[i] = r; r.append(i)",
    ),
    "made, then filled": ("d = {}", "for k in 'ab': d[k] = {}; d[k]['x'] = k"),
    "records keep their identity": (
        "rows = [{'x': i} for i in range(4)]; first = rows[0]",
        "for i in range(4): rows[i]['y'] = rows[i]['x'] + 1",
    ),
    "attributes": (
        "o = types.SimpleNamespace(n=0, v=[])",
        "for i in range(5): o.n += i; o.v.append(i)",
    ),
    "stacking": ("m = np.empty((0, 2))", "for i in range(4): m = np.vstack([m, [i, -i]])"),
    "matrix product": ("m = np.eye(2)", "for i in range(5): m = m @ np.array([[1, i], [2, 1]])"),
    "best with a key": (
        "b = (0, 0)",
        "for i in range(9): b = max(b, (i, i % 4), key=lambda r: r[1])",
    ),
    "own reduction": ("g = 0\ndef f(a, b): return 2 * a + b", "for i in range(9): g = f(g, i)"),
    "sets": (
        "s, t = set(), set()",
        "for i in range(9): s |= {i % 3}; t.update(x for x in range(i))",
    ),
    "jumps": (
        "r = []",
        "for i in range(9):\n if i % 2: continue\n"
        " for j in range(9):\n  if j > i: break\n  r.append(j)",
    ),
    "inner scopes": (
        "a, r = [5, 6, 7], []",
        "for i in range(3):\n def f(r): return r + a[i]\n r.append([f(a[i]) for i in range(2)])",
    ),
    "imports and errors": (
        "r = []",
        "for i in range(3):\n import math\n"
        " try: r.append(math.log(i))\n except ValueError as e: r.append(str(e))",
    ),
    "a rebound item": ("r = []", "for s in [' a', 'b ']: s = s.strip(); r.append(s)"),
    "data frame": (
        "df = pd.DataFrame({'x': [1., 2, 3], 'y': 0.})",
        "for i in df.index: df.loc[i, 'y'] = df.loc[i, 'x'] / df['x'].sum()",
    ),
    "query": (
        "df, top, r = pd.DataFrame({'x': [1, 2, 3], 'g': list('aab')}), 3, []",
        "for i in range(3): r.append(len(df.query('@i < x < @top')) + df.groupby('g').ngroups)",
    ),
    "ndindex": ("m = np.eye(3)", "for k in np.ndindex(m.shape): m[k] = np.exp(m[k]) + k[0]"),
    "chosen operation": ("fs, x = [max, min] * 2, 0", "for i in (2, 3): x = fs[i](x, 5 - i)"),
    "starts as an input": (
        "x = np.ones(2); top = x",
        "for i in range(3): top = np.maximum(top, x * i)",
    ),
    "cached function": (
        "import functools\n@functools.cache\ndef f(n): return n and n + f(n - 1)\nr = []",
        "for i in range(9): r.append(f(i))",
    ),
    "numpy's scalars": (
        "x, r = np.arange(300, dtype='f4'), []",
        "for i, (a, b) in enumerate(zip(x, x > 9)): r.append((a, b, (i, a if i < 250 else 0)))",
    ),
    "a rebound counter": ("r, n = {}, 0", "for i in range(5): i *= 2; r[i] = i; n += 1"),
    "no items": ("s = 1", "for i in []: s += i"),
}


@pytest.mark.parametrize(("setup", "loop"), IDIOMS.values(), ids=IDIOMS)
def test_idiom(p, setup, loop):
    compare_with_serial(p, setup, loop)


SETUP = """
    x = np.random.default_rng({seed}).normal(size={n} + 1) * 10.0 ** (np.arange({n} + 1) % 9)
    table, out, cells = np.outer(x, [1, 2, 3]), np.zeros({n} + 1), [None] * ({n} + 1)
    total, product, best, text, items, bins = 0.1, 1, -np.inf, "", [], np.zeros(3, "f4")
    counts, seen, _keys = collections.Counter(), set(), {keys}
"""
TERMS = ["i", "x[i]", "x[i + 1] / 3", "t", "float(x[0]) * i", "len(x) - i"]
UPDATES = [
    "out[i] = {}",
    "cells[i] = [{}, i]",
    "table[i] = table[i][::-1] + {}",
    "table[i, 1] -= {}",
    "total += {}",
    "total = total - ({})",
    "product *= 1 + ({}) % 0.01",
    "best = max(best, {})",
    "text += str({})[:2]",
    "items.append({})",
    "items += [i, {}]",
    "bins[i % 3] += {}",
    "counts[int({}) % 5] += 1",
    "seen.add(round({}))",
]
GUARDS = ["", "if i % 3: ", "if t > 0: ", "for _ in range(i % 3): "]
statements = st.builds(
    lambda guard, update, term: guard + update.format(term),
    *map(st.sampled_from, (GUARDS, UPDATES, TERMS)),
)


@settings(max_examples=40)
@given(
    body=st.lists(statements, min_size=1, max_size=6),
    n=st.sampled_from([1, 7, 100, 1000]),
    keys=st.sampled_from(["range({n})", "range({n} - 1, -1, -2)", "np.argsort(x[:-1])"]),
    seed=st.integers(0, 99),
)
def test_any_loop_equals_the_serial_one_to_the_last_bit(p, body, n, keys, seed):
    loop = "for i in _keys:\n" + textwrap.indent("\n".join(["t = np.sin(i)", *body]), " ")
    compare_with_serial(p, SETUP.format(n=n, seed=seed, keys=keys.format(n=n)), loop)


@settings(max_examples=30)
@given(
    read=st.integers(-2, 2), write=st.integers(-2, 2), make=st.sampled_from(["list", "np.array"])
)
def test_offsets_are_refused_unless_they_agree(p, read, write, make):
    setup = f"a = {make}(range(12))"
    loop = f"for i in range(2, 10): a[i + {write}] = a[i + {read}] * 2 + 1"
    if read == write:
        compare_with_serial(p, setup, loop)
    else:
        with pytest.raises(pool.ConfigError, match="through `a`, an iteration may depend"):
            compare_with_serial(p, setup, loop)


def test_only_the_needed_parts_travel(notebook):
    notebook.here("""
        import threading
        data = [1, 2, threading.Lock()]
        named = {0: 10, 1: 20, 2: threading.Lock()}
        out = [None, None, threading.Lock()]
    """)
    notebook.parfor("for i in range(2): out[i] = data[i] + named[i] + len(data)")
    assert notebook["out"][:2] == [14, 25]


def test_a_function_may_write_to_a_mapped_file(notebook, tmp_path):
    notebook["m"] = np.memmap(tmp_path / "m", "f8", "w+", shape=6)
    notebook.here("def fill(array, i): array[i] = i")
    notebook.parfor("for i in range(6): fill(m, i)")
    assert list(notebook["m"]) == list(range(6))


def test_a_million_tiny_iterations_take_few_tasks(notebook):
    notebook.here("total = 0")
    first = notebook.pool.submit(int)._task.task.id
    notebook.parfor("for i in range(1_000_000): total += i")
    assert notebook["total"] == sum(range(1_000_000))
    assert notebook.pool.submit(int)._task.task.id - first < 500


def test_slow_iterations_after_quick_ones_are_shared_out(notebook):
    notebook.here("pids = set()")
    notebook.parfor("""
        for i in range(5000):
            if 3000 <= i < 3012:
                time.sleep(0.2)
                pids.add(os.getpid())
    """)
    assert len(notebook["pids"]) > 1


def test_workers_caps_how_many_run_at_once(notebook, tmp_path):
    notebook["lock"] = tmp_path / "lock"
    notebook.parfor("for i in range(12): lock.mkdir(); time.sleep(0.01); lock.rmdir()", workers=1)


def test_the_notebooks_classes_and_functions(notebook):
    notebook.here("""
        import dataclasses
        scale, out = 2, []
        @dataclasses.dataclass
        class Point:
            x: int
            def scaled(self): return Point(self.x * scale)
    """)
    notebook.parfor("for point in [Point(1), Point(2)]: out.append(point.scaled())")
    notebook["scale"] = 10
    assert [point.scaled() for point in notebook["out"]] == [*map(notebook["Point"], (20, 40))]


def test_loops_and_blocks_keep_their_variables_apart(notebook, p):
    notebook.here("k, out = 1, []\nclass C:\n def get(self): return k\nc = C()")
    p.run_cell("own = c.get(); k = 7", notebook.namespace)
    composite, notebook["k"] = notebook["k"], 2
    notebook.parfor("for i in range(8): own = C().get(); out.append((own, spmd.size))")
    assert notebook["out"] == [(2, 1)] * 8
    notebook["k"] = composite
    p.run_cell("seen = own, c.get()", notebook.namespace)
    assert notebook["seen"].gather() == [(1, 7)] * 4


def test_an_error_stops_the_loop_and_names_the_iteration(notebook):
    notebook.here("def check(i):\n if i == 12: raise KeyError('bad')\n time.sleep(600)")
    with pytest.raises(KeyError) as caught:
        notebook.parfor("for i in range(10, 1000):\n    check(i)")
    error = caught.value
    assert isinstance(error, pool.LoopError)
    assert (error.index, error.item, error.error.args) == (2, 12, ("bad",))
    assert str(error).startswith("Iteration 2 (i = 12) raised KeyError: 'bad'\n  line 2 of parfor")
    assert "    check(i)" in str(error)
    assert str(pickle.loads(pickle.dumps(error))) == str(error)
    assert notebook.pool.spmd(lambda: 1).gather() == [1] * 4


def test_a_handler_can_read_the_original_errors_fields(notebook):
    with pytest.raises(FileNotFoundError) as caught:
        notebook.parfor("for name in ['/no/such']: open(name)")
    assert (caught.value.errno, caught.value.filename) == (2, "/no/such")
    assert caught.value.strerror == "No such file or directory"
    with pytest.raises(UnicodeDecodeError) as caught:
        notebook.parfor("for data in [bytes([65, 255])]: data.decode()")
    assert (caught.value.start, caught.value.encoding, caught.value.index) == (1, "utf-8", 0)


def test_an_error_in_an_update_names_the_iteration_and_what_was_kept(notebook):
    notebook.here("out = [0] * 150")
    with pytest.raises(IndexError, match=r"(?s)Iteration 150 .*out\[i\] = 1.*first 150 iterations"):
        notebook.parfor("for i in range(300): out[i] = 1")
    assert notebook["out"] == [1] * 150


def test_workers_draw_from_their_own_global_generators(notebook):
    notebook.here("from random import random\nfrom numpy.random import rand\nout = []")
    notebook.parfor("for i in range(40): time.sleep(0.002); out += [random(), rand()]")
    assert len(set(notebook["out"])) == 80


def test_a_seed_repeats_whatever_the_number_of_workers(notebook):
    def draw(**options):
        notebook.here("import random; out = []")
        notebook.parfor(
            "for i in range(200): out += [spmd.rng.random(), np.random.rand(), random.random()]",
            **options,
        )
        return notebook["out"]

    first = draw(seed=1)
    assert len(set(first)) == 600
    assert draw(seed=1, workers=1) == first
    assert not set(first) & {*draw(seed=2), *draw()}
    assert len(set(draw())) == 600
