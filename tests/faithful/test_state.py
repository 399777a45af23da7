"""Changed variables, classes, caches, modules and folders."""

import importlib
import itertools
import os
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pool
from tests.faithful.conftest import ROUTES
from tests.support import until

MODEL = """
    import numpy as np
    class Model:
        def __init__(self): self.weights, self.training = np.zeros(100_000), True
        def step(self): self.weights[-1] += 3
    model = Model()
"""
names = (f"helper_{number}" for number in itertools.count())


@pytest.mark.parametrize("trainers", [[0, 1, 2, 3], [1]])
def test_the_workers_changes_are_kept_when_a_variable_comes_again(notebook, trainers):
    notebook.here(MODEL)
    notebook(f"if spmd.rank in {trainers}: model.step()")
    notebook.here("model.training = False")
    with pytest.warns(pool.PoolWarning, match=r"`model` was changed.* model = model_workers$"):
        assert notebook.values("model.weights[-1], model.training") == [(0, False)] * 4
    notebook.here("model = model_workers")
    assert notebook.values("model.weights[-1]") == [3 * (rank in trainers) for rank in range(4)]


def test_changes_on_workers_outside_the_next_block_are_kept_too(notebook):
    notebook.here("seen = []; seen_workers = 'mine'")
    notebook("seen.append(3)", ranks=[3])
    notebook.here("seen.append('new')")
    notebook("len(seen);", ranks=[0])
    with pytest.warns(pool.PoolWarning, match=r"worker 3 had changed.*`seen_workers_1`"):
        notebook("len(seen);")
    assert notebook["seen_workers_1"][3] == [3] and notebook["seen_workers"] == "mine"


def test_a_change_on_one_side_only_is_no_conflict(notebook):
    notebook.here(MODEL)
    notebook("model.weights.sum();")
    notebook.here("model.step()")
    notebook("model.step()")
    notebook.here("model = Model()")
    assert notebook.values("model.weights[-1]") == [0] * 4 and "model_workers" not in notebook


def test_deleted_and_inherited_members(notebook):
    notebook.here("""
        class Model:
            depth = 3
            def kind(self): return "base"
        class Deep(Model):
            depth = 8
            def kind(self): return "deep"
    """)
    for edit, expected in [
        ("", (8, "deep")),
        ("Deep.depth = 3", (3, "deep")),
        ("Model.depth = 4", (3, "deep")),
        ("del Deep.depth, Deep.kind", (4, "base")),
    ]:
        notebook.here(edit)
        assert notebook.agrees("Deep.depth, Deep().kind()") == expected


def test_a_task_leaves_a_blocks_class_as_it_was(notebook):
    notebook.here("class Model: rate = 1")
    notebook("Model.rate = 2")
    notebook.agrees("Model.rate", ["map", "future", "dask"])
    assert notebook.values("Model.rate") == [2] * 4


def test_a_cached_function(notebook):
    notebook.here("""
        import functools, pathlib
        gain, file = 2, pathlib.Path("number")
        file.write_text("1")
        def scaled(x): return x * gain
        @functools.cache
        def load(): return scaled(int(file.read_text()))
    """)
    assert notebook.values("load()") == [2] * 4
    notebook.here("gain = 5")
    assert notebook.values("load()") == [5] * 4
    notebook.here("file.write_text('2'); load.cache_clear()")
    assert notebook.values("load()") == [10] * 4
    assert notebook.values("load() and load.cache_info().hits") == [1] * 4


def test_a_numba_function(no_pool, kernel):
    kernel.run("""
        import numba, pool
        p, GAIN = pool.open("local", 1), 2.0
        inner = numba.njit(lambda x: x * GAIN)
        @numba.njit
        def amp(x): return inner(x)
    """)
    both = "p.map(amp, [1.0]) + p.spmd(amp, 1.0).gather()"
    assert kernel.value(f"[amp(1.0)] + {both}") == [2] * 3
    assert "amp.recompile()" in kernel.run(f"GAIN = 5.0; {both}").stream("stderr")
    kernel.run("GAIN = 7.0; inner.recompile(); amp.recompile()")
    assert not kernel.run(both).stream("stderr")
    assert kernel.value(f"[amp(1.0)] + {both}") == [7] * 3


def test_an_edit_that_only_the_workers_follow_is_reported_once(notebook):
    (file := Path(f"{(name := next(names))}.py")).write_text("def f(): return 1")
    notebook.here(f"import {name} as helper")
    notebook.agrees("helper.f()")
    file.write_text("def f(): return -1")
    with pytest.warns(pool.PoolWarning, match=rf"importlib.reload\({name}\)") as caught:
        until(lambda: notebook.values("helper.f()") == [-1] * 4 and caught.list, "the warning")
    importlib.reload(notebook["helper"])
    assert notebook.agrees("helper.f()") == -1 and len(caught) == 1


def test_workers_follow_a_reload_of_an_unchanged_file(notebook):
    Path(f"{(name := next(names))}.py").write_text(
        "import pathlib; n = pathlib.Path('n').read_text()"
    )
    for number in "123":
        Path("n").write_text(number)
        if number == "2":
            importlib.reload(notebook["helper"])
        else:
            sys.modules.pop(name, None)
            notebook.here(f"import {name} as helper")
        assert notebook.agrees("helper.n") == number


def test_a_module_from_a_folder_that_the_notebook_has_left(notebook):
    name = next(names)
    for folder in ("first", "second"):
        os.mkdir(folder)
        Path(folder, f"{name}.py").write_text(f"place = {folder!r}")
    notebook.here(f"import os; os.chdir('first'); import {name} as helper; os.chdir('../second')")
    assert notebook.agrees("helper.place") == "first"


def test_a_folder_that_was_replaced(notebook):
    notebook.here("import os, pathlib")
    for text in ("old", "new"):
        notebook.here(f"os.mkdir('run'); os.chdir('run'); pathlib.Path('in').write_text({text!r})")
        assert notebook.agrees("pathlib.Path('in').read_text()") == text
        notebook.here(f"os.chdir('..'); os.rename('run', {text!r})")


@pytest.mark.parametrize("route", list(ROUTES)[1:])
def test_a_tasks_change_of_folder_does_not_outlast_it(notebook, route, tmp_path):
    notebook.here(f"import os; os.mkdir('run')\ndef move(): os.chdir({str(tmp_path / 'run')!r})")
    ROUTES[route](notebook.pool, notebook["move"], notebook.namespace)
    assert notebook.agrees("os.getcwd()", ["dask", *ROUTES]) == str(tmp_path)


def test_a_blocks_folder_lasts_for_blocks_only(notebook, tmp_path):
    notebook.here("import os; os.mkdir('run')")
    notebook("os.chdir('run')")
    notebook.agrees("os.getcwd()", ["map", "dask"])
    assert notebook.values("os.getcwd()") == [str(tmp_path / "run")] * 4


EDITS = [
    "rate = {n}",
    "table[0] = {n}",
    "Base.depth = {n}",
    "Model.depth = {n}",
    "if 'depth' in vars(Model): del Model.depth",
    "Model.size = lambda self: {n} + rate",
    "if 'size' in vars(Model): del Model.size",
    "class Model(Base): depth = {n}",
    "model = Model()",
    "model.own = {n}",
    "def inner(): return {n} * rate",
    "inner.__defaults__ = None; cached.cache_clear()",
    "write(helper.__file__, 'value = {n}' + ' ' * next(edits)); importlib.reload(helper)",
    "os.chdir(tempfile.mkdtemp(dir=top)); write('data', '{n}')",
    "here = os.getcwd(); os.rename(here, tempfile.mktemp(dir=top)); os.mkdir(here); "
    "os.chdir(here); write('data', '{n}')",
    "os.environ['POOL_TEST_VALUE'] = '{n}'",
]


def test_random_edits_between_calls(notebook, monkeypatch, tmp_path):
    monkeypatch.setenv("POOL_TEST_VALUE", "")
    monkeypatch.syspath_prepend(tmp_path)
    Path(f"{(name := next(names))}.py").write_text("value = 0")
    notebook.here(
        f"import {name} as helper, itertools; top, edits = {str(tmp_path)!r}, itertools.count(1)"
    )
    edit = st.builds(
        str.format_map, st.sampled_from(EDITS), st.fixed_dictionaries({"n": st.integers(0, 2)})
    )

    @settings(max_examples=25)
    @given(st.lists(st.tuples(edit, st.sampled_from(list(ROUTES))), min_size=5, max_size=12))
    def check(steps):
        notebook.here("""
            import functools, importlib, os, pathlib, tempfile
            def write(path, text): pathlib.Path(path).write_text(text)
            os.chdir(tempfile.mkdtemp(dir=top)); write('data', '0')
            class Base:
                depth = 0
                def size(self): return rate
            class Model(Base): pass
            def inner(): return 0
            @functools.cache
            def cached(): return inner()
            rate, table, model = 1, [0], Model()
        """)
        for source, route in steps:
            notebook.here(f"{source}\ncached.cache_clear()" if "rate" in source else source)
            notebook.agrees(
                "table[0], Model.depth, model.depth, model.size(), dict(vars(model)), cached(), "
                "isinstance(model, Model), helper.value, pathlib.Path('data').read_text(), "
                "os.environ['POOL_TEST_VALUE']",
                [route],
            )

    check()
