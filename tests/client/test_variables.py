"""What goes into a cell, and when it goes again."""

import threading

import numpy as np
import pandas as pd
import pytest

import pool
from pool._client.blocks.analysis import analyse


def test_functions_classes_and_imports_travel_unasked(cells):
    cells.here("""
        import dataclasses, numpy as np2, xml.dom.minidom
        scale = 10
        def g(v): return v * scale
        def f(v): return g(v) + 1
        @dataclasses.dataclass
        class Point:
            x: int
            def far(self): return f(self.x)
        point = Point(2)
    """)
    assert cells.values("f(spmd.rank)") == [1, 11, 21, 31]
    assert cells.values("isinstance(point, Point) and point.far()") == [21] * 4
    assert cells.values("int(np2.arange(4).sum())") == [6] * 4
    assert cells.values("xml.dom.minidom.parseString('<a/>').firstChild.tagName") == ["a"] * 4
    cells.here("scale = 100")
    assert cells.values("point.far()") == [201] * 4


def test_isinstance_holds_both_ways(cells):
    cells.here("""
        class Mine:
            def where(self): return place
        place = 'notebook'
    """)
    cells("""
        class Theirs: pass
        mine, theirs = Mine(), Theirs()
        neighbour = spmd.send_receive(theirs, (spmd.rank + 1) % 4, (spmd.rank - 1) % 4)
        alike = isinstance(neighbour, Theirs)
    """)
    assert type(cells["mine"][1]) is cells["Mine"]
    assert cells["alike"] == [True] * 4
    cells["back"] = cells["theirs"][2]
    assert cells.values("isinstance(back, Theirs)") == [True] * 4
    cells.here("place = 'still here'")
    assert cells["mine"][0].where() == "still here"


def test_a_value_changed_on_the_workers_lasts_until_the_notebook_changes_it(cells):
    cells.here("results = []")
    cells("results.append(spmd.rank)")
    cells("results.append(9)")
    assert cells.values("results") == [[r, 9] for r in range(4)]
    assert cells["results"] == []
    cells.here("results = []")
    assert cells.values("results") == [[]] * 4
    cells.here("results.append(5)")
    assert cells.values("results") == [[5]] * 4


@pytest.mark.parametrize("length", [3, 200_000])
def test_arrays_arrive_writable_and_private_and_only_when_changed(cells, length):
    cells["a"] = np.zeros(length)
    cells["a"].flags.writeable = length != 3
    cells("a.fill(spmd.rank); spmd.barrier()")
    assert cells.values("a.mean()") == [0, 1, 2, 3]
    assert not cells["a"].any()
    cells["a"].flags.writeable = True
    cells["a"][-1] = length
    assert cells.values("a.mean()") == [1] * 4


def test_variables_that_share_a_part_still_share_it(cells):
    cells.here("""
        import numpy as np
        class Box:
            def __init__(self, weights): self.weights = weights
        model = Box(np.zeros(3))
    """)
    cells("model.weights.fill(spmd.rank)")
    cells.here("optimizer = Box([model.weights]); alias = model")
    cells("optimizer.weights[0].__iadd__(10);")
    assert cells.values("model.weights[0]") == [10, 11, 12, 13]
    assert cells.values("alias is model") == [True] * 4
    cells.here("model.weights[:] = 7")
    assert (
        cells.values("optimizer.weights[0][0], optimizer.weights[0] is model.weights")
        == [(7, True)] * 4
    )


def test_frames_that_pandas_shares_lazily_stay_apart(cells):
    cells["first"] = pd.DataFrame({"a": [1.0, 2.0]})
    cells["second"] = cells["first"].copy()[:]
    cells["third"] = cells["second"].reset_index(drop=True)
    cells("kept = second.a.sum(); third.loc[0, 'a'] = 100")
    assert cells.values("second.a.sum(), third.a.sum()") == [(3, 102)] * 4


def test_a_deleted_variable_is_gone_on_the_workers(cells):
    cells["limit"] = 3
    assert cells.values("limit") == [3] * 4
    del cells.namespace["limit"]
    with pytest.raises(NameError, match="limit"):
        cells("limit")


def test_definitions_stay_on_the_workers_and_follow_the_notebooks_values(cells):
    cells.here("def f(): return 'notebook'\nfactor = 2")
    cells("import json as codec\nfrom math import *\ndef f(): return spmd.rank * factor")
    assert cells["f"]() == "notebook"
    assert not {"codec", "pi"} & cells.namespace.keys()
    cells["factor"] = 3
    assert cells.values("codec.dumps(f() + floor(pi))") == ["3", "6", "9", "12"]
    cells.here("def f(): return 'newer'")
    assert cells.values("f()") == ["newer"] * 4


def test_objects_on_the_workers_see_the_notebooks_later_values(cells):
    cells["rate"] = 1
    cells("step = lambda: rate * spmd.rank")
    cells["rate"] = 2
    assert cells.values("step()") == [0, 2, 4, 6]


def test_names_in_text_are_sent_for_eval_and_query(cells):
    cells["frame"], cells["least"] = pd.DataFrame({"v": range(5)}), 2
    assert cells.values("len(frame.query('v > @least'))") == [2] * 4


def test_an_unpicklable_variable_is_named_before_anything_runs(cells, capsys):
    cells["guard"] = {"lock": threading.Lock()}
    with pytest.raises(pool.TransferError, match=r"^`guard` cannot be sent.*lock"):
        cells("print('ran'); guard")
    cells.here("def use(): return guard")
    with pytest.raises(pool.TransferError, match="`guard`, which `use` uses"):
        cells("use()")
    assert capsys.readouterr().out == ""


def test_an_unpicklable_namesake_does_not_matter(cells):
    with open(__file__) as cells["f"]:
        cells("for f in range(2): pass")
    assert cells["f"] == [1] * 4


def test_a_value_that_cannot_load_on_the_workers_is_named(cells):
    cells.here("""
        class Fragile:
            def __reduce__(self): return int, ('not a number',)
        fragile = Fragile()
    """)
    with pytest.raises(pool.TransferError, match=r"Workers 0-3 failed loading.*`fragile`"):
        cells("fragile")
    assert cells.values("1") == [1] * 4


def test_a_function_runs_like_a_cell(p):
    ranks = p.spmd(lambda: pool.spmd.rank)
    assert p.spmd(lambda r, nested, by: (r + nested[0]) * by, ranks, [ranks], by=5) == [
        0,
        10,
        20,
        30,
    ]
    assert p.spmd(lambda: pool.spmd.size, ranks="1,3") == [2, 2]

    async def later():
        return pool.spmd.rank

    assert p.spmd(later) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("source", "needs", "wants", "assigns"),
    [
        ("x = y", "y", "", "x"),
        ("x = 1; x + 1", "", "", "x"),
        ("x = x + 1", "x", "", "x"),
        ("x += 1", "x", "", "x"),
        ("x[i].a = 1", "i x", "x", "x"),
        ("if c: x = 1", "c", "x", "x"),
        ("if c: x = 1\nelse: x = 2", "c", "", "x"),
        ("[i for i in s if i > t]", "s t", "", ""),
        ("for i in s: t = i", "s", "i t", "i t"),
        ("def f(a, b=d): return a + g", "d g", "", ""),
        ("try: x = f()\nexcept E as e: e", "E f", "x", "x"),
        ("with m as h: d = h", "m", "d", "d h"),
        ("match s:\n case [a, *b]: a", "s", "a b", "a b"),
        ("class C:\n v = w\n def m(self): return z", "__name__ w z", "", ""),
    ],
)
def test_which_names_a_cell_takes_and_gives(source, needs, wants, assigns):
    names = analyse(source)
    found = [sorted(kind) for kind in (names.needs, names.wants, names.assigns)]
    assert found == [text.split() for text in (needs, wants, assigns)]


@pytest.fixture
def notebook(cells, monkeypatch):
    """Makes the cells' namespace the main one, whose functions `p.spmd` treats as a cell's."""
    monkeypatch.setattr("pool._client.blocks.runner.main_namespace", lambda: cells.namespace)
    return cells


def test_a_functions_arguments_share_parts_with_the_globals_that_it_reads(notebook):
    notebook.here("""
        MISSING, weights = object(), [0]
        def train(optimizer, option=MISSING):
            optimizer['weights'][0] += 1
            return weights[0], option is MISSING
    """)
    assert (
        notebook.pool.spmd(notebook["train"], {"weights": notebook["weights"]}) == [(1, True)] * 4
    )


def test_a_global_that_a_function_assigns_becomes_a_composite(notebook):
    notebook.here("""
        model = None
        def load():
            global model
            model = 'loaded'
        def use(): return model
    """)
    run = notebook.pool.spmd
    run(notebook["use"]), run(notebook["load"])
    assert run(notebook["use"]) == notebook["model"] == ["loaded"] * 4
    notebook.here("model = None")
    assert run(notebook["use"]) == [None] * 4


def test_a_change_in_a_class_reaches_the_workers_without_resetting_its_instances(cells):
    cells.here("""
        class Model:
            made, rate = 0, 1
            def __init__(self): Model.made += 1; self.steps = []
        model = Model()
    """)
    cells("model.steps.append(1)")
    cells.here("Model(); Model.__annotations__")
    assert cells.values("model.steps, model.made") == [([1], 2)] * 4
    cells("Model.rate = 5")
    cells.here("other = Model.__new__(Model)")
    assert cells.values("other.rate") == [5] * 4


def test_loading_a_value_may_use_the_notebooks_other_names(cells):
    cells.here("""
        offset = 10
        class Restored:
            def __setstate__(self, state): self.v = state['v'] + offset
        thing = Restored(); thing.v = 1
    """)
    assert cells.values("thing.v") == [11] * 4


def test_decorated_code_and_shared_closures(cells):
    cells.here("""
        import functools
        @functools.lru_cache
        def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
        @functools.singledispatch
        def kind(v): return 'other'
        kind.register(int, lambda v: 'int')
        class Lazy:
            @functools.cached_property
            def value(self): return fib(10)
        def counter():
            n = 0
            def step(times):
                nonlocal n
                n += 1
                return times > 1 and step(times - 1)
            return step, lambda: n
        step, count = counter()
    """)
    assert cells.values("Lazy().value, kind(1), kind('')") == [(55, "int", "other")] * 4
    assert cells.values("step(3) or count()") == [3] * 4


def test_functions_of_the_global_generators_draw_differently_on_each_worker(cells):
    cells.here("from random import random\nfrom numpy.random import rand")
    assert len({n for pair in cells.values("random(), rand()") for n in pair}) == 8


def test_a_memory_mapped_file_is_opened_and_not_copied(cells, tmp_path):
    whole = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", float, (4, 3))
    cells["column"], cells["readable"] = whole[::-1, 1], np.load(tmp_path / "a.npy", mmap_mode="r")
    cells("column[spmd.rank] = spmd.rank + 1; column.flush(); spmd.barrier(); readable.fill(-1)")
    assert np.load(tmp_path / "a.npy").tolist() == [[0, n, 0] for n in (4, 3, 2, 1)]


def test_an_array_beside_a_frame_is_still_shared(cells):
    cells["array"] = np.zeros(2)
    cells["holder"] = {"frame": pd.DataFrame({"a": [1]}), "array": cells["array"]}
    assert cells.values("holder['array'] is array") == [True] * 4


def test_a_cells_function_in_a_notebooks_list_sees_later_values(cells):
    cells["hooks"], cells["settings"] = [], {"rate": 1}
    cells("hooks.append(lambda: settings['rate'])")
    cells["settings"]["rate"] = 2
    assert cells.values("hooks[0]()") == [2] * 4


def test_two_cell_classes_of_one_name_stay_apart(cells):
    cells("""
        from collections import namedtuple
        A, B = namedtuple('Row', 'lat lon'), namedtuple('Row', 'lon lat')
    """)
    assert (
        cells.values("spmd.broadcast(A(lat=1, lon=2)).lat, spmd.broadcast(B(1, 2)).lat")
        == [(1, 2)] * 4
    )


def test_the_underscore_stays_the_notebooks(cells):
    cells("x = 1")
    cells["_"] = last_output = cells["x"]
    cells("for _ in range(2): pass")
    assert cells["_"] is last_output
