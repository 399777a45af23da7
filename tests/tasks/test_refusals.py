"""A loop that would be wrong is refused before it runs, or else reported."""

import re

import pytest

import pool

REFUSED = {
    "recurrence": (
        "a = [0] * 5",
        "for i in range(1, 5): a[i] = a[i - 1] + 1",
        "`a[i - 1]` is read",
    ),
    "iterated map": ("x = 1", "for i in range(5): x = x * 2 + i", "`x` is read before"),
    "iterated function": ("x = 1", "for i in range(5): x = abs(x)", "`x` is read before"),
    "swap": ("a = b = 1", "for i in range(5): a, b = b, a + b", "`a` is read before"),
    "running total": ("s, r = 0, []", "for i in range(5): s += i; r.append(s)", "through `s`"),
    "mixed operators": ("s = 0", "for i in range(5): s += i; s *= 2", "`s` is updated with one"),
    "hand-made maximum": ("m = 0", "for i in range(5):\n if i > m: m = i", "`m = max(m, x)`"),
    "length so far": ("r = []", "for i in range(5): r.append(len(r))", "through `r`"),
    "seen so far": ("s = set()", "for i in 'aa':\n if i not in s: s.add(i)", "through `s`"),
    "scratch space": ("d = {}", "for i in range(5): d['k'] = i; print(d)", "make it in the loop"),
    "repeated index": ("a = [1, 2]", "for i in [0, -2]: a[i] = abs(a[i])", "the same part of `a`"),
    "one row twice": (
        "a = [[0, 1]] * 2",
        "for i in range(2): a[i][0] += a[i][0]",
        "several places",
    ),
    "growing items": ("q = [1]", "for x in q: q.append(x)", "`q`, which the loop runs over"),
    "items ahead": ("a = [1, 2]", "for i, x in enumerate(a): a[1 - i] = x", "the loop runs over"),
    "items by another name": ("a = b = [1]", "for x in b: a.append(x)", "`b`, which the loop runs"),
    "pop": ("q = [1, 2]", "for i in range(2): x = q.pop()", "`q.pop` would change only"),
    "del": ("d = {0: 1}", "for i in range(1): del d[i]", "`del d[i]` would change only"),
    "next": ("it = iter([1])", "for i in range(1): print(next(it))", "zip(..., it)"),
    "break": ("", "for i in range(5):\n if i: break", "Line 2: `break`"),
    "no start": ("", "for i in range(5): s += i", "`s` does not exist yet"),
    "not one loop": ("", "s = 0\nfor i in range(5): s += i", "Move line 1 to a cell before"),
    "endless": ("import itertools", "for i in itertools.count(): pass", "never end"),
    "generator": ("g = np.random.default_rng()", "for i in 'ab': print(g.random())", "`spmd.rng`"),
    "through a function": (
        "a = [0] * 5\ndef f(i): return a[i - 1]",
        "for i in range(5): a[i] = f(i)",
        "`f` uses `a`, which the loop changes",
    ),
    "a function reads the loop's variable": (
        "i = 0\ndef f(): return i",
        "for i in range(5): print(f())",
        "`f` reads the notebook's `i`",
    ),
    "a view": (
        "a = np.zeros(6); b = a[1:]",
        "for i in range(5): b[i] = a[i] + 1",
        "`b`, which shares its data with `a`",
    ),
    "inside another": (
        "a = [0] * 5; d = {'a': a}",
        "for i in range(5): a[i] = sum(d['a'])",
        "`a`, which shares its data",
    ),
}


@pytest.mark.parametrize(("setup", "loop", "words"), REFUSED.values(), ids=REFUSED)
def test_refused_before_anything_runs(notebook, setup, loop, words):
    notebook.here(setup)
    before = repr(notebook.namespace)
    with pytest.raises(pool.ConfigError, match=re.escape(words)):
        notebook.parfor(loop)
    assert repr(notebook.namespace) == before


REPORTED = {
    "a method": (
        "class M:\n def fit(s, i): s.i = i\nm = M()",
        "for i in range(9): m.fit(i)",
        "`m`",
    ),
    "a class": ("class C: n = 0\ndef f(): C.n += 1", "for i in range(9): f()", "`C`"),
    "a generator inside": (
        "draw = np.random.default_rng().random",
        "for i in range(9): draw()",
        "drawn the same numbers",
    ),
    "a function": ("r = []\ndef f(i): r.append(i)", "for i in range(9): f(i)", "`r`"),
    "a global": ("n = 0\ndef f():\n global n; n += 1", "for i in range(9): f()", "`n`"),
    "an alias": ("a = np.zeros(10**6)", "for i in range(9): b = a; b[-i] = 1", "`a`"),
    "items": ("rows = [{}, {}]", "for row in rows: row['x'] = 1", "its items (`row`)"),
    "rows": ("m = np.ones((3, 2))", "for row in m: row *= 2", "its items (`row`)"),
    "parts": ("a = [[2, 1], [4, 3]]", "for i in range(2): a[i].sort()", "`a[i] = part`"),
    "a flag": (
        "found = False",
        "for i in range(9):\n if i: found = True",
        "`found` is a temporary",
    ),
}


@pytest.mark.parametrize(("setup", "loop", "words"), REPORTED.values(), ids=REPORTED)
def test_a_lost_change_is_reported_once(notebook, setup, loop, words):
    notebook.here(setup)
    with pytest.warns(pool.PoolWarning, match=re.escape(words)) as caught:
        notebook.parfor(loop)
    assert len(caught) == 1


def test_a_temporary_never_comes_from_another_iteration(notebook):
    notebook.here("t, out = 0, []")
    with pytest.raises(pool.PoolError, match="`t` is read before this iteration has assigned it"):
        notebook.parfor("for i in range(200):\n if i != 150: t = i\n out.append(t)")


def test_what_cannot_travel_is_named(notebook, p):
    notebook.here("import threading; lock = threading.Lock(); out = []\ndef f(): return lock")
    with pytest.raises(pool.TransferError, match="`lock` cannot be sent"):
        notebook.parfor("for i in range(3): f()")
    with pytest.raises(pool.TransferError, match=r"sending the result .* for iteration 0"):
        notebook.parfor("for i in range(1): out.append(threading.Lock())")
    notebook["x"] = p.spmd(lambda: 1)
    with pytest.raises(pool.TransferError, match=r"`x` cannot be sent .*\.gather\(\)"):
        notebook.parfor("for i in range(3): out.append(x[i])")
