"""Code that works serially works by every route, and so do its errors."""

import concurrent.futures
import multiprocessing
import os
import subprocess
import sys
import threading
from multiprocessing import resource_tracker

import pytest
from joblib import Parallel, delayed

import pool
from tests.faithful.conftest import ROUTES

CASES = {
    "enum attributes": (
        """
        import enum
        class Metal(enum.Enum):
            IRON = (7.9, 1538); TIN = (7.3, 232); STEEL = (7.9, 1538)
            def __init__(self, density, melts): self.density, self.melts = density, melts
        """,
        "[metal.melts for metal in Metal], Metal['STEEL'].name",
        ([1538, 232], "IRON"),
    ),
    "flags": (
        "import enum\nclass Mode(enum.Flag): READ = 1; WRITE = 2; BOTH = 3; RUN = 4",
        "(Mode.READ | Mode.RUN).value, (~Mode.RUN).name",
        (5, "BOTH"),
    ),
    "class keywords": (
        """
        class Reader:
            formats = {}
            def __init_subclass__(cls, suffix): Reader.formats[suffix], cls.suffix = cls, suffix
        class Csv(Reader, suffix="csv"): pass
        """,
        "Csv.suffix, list(Reader.formats)",
        ("csv", ["csv"]),
    ),
    "metaclass": (
        """
        class Counted(type):
            made = []
            def __new__(meta, name, bases, members, *, tag):
                meta.made.append(tag)
                return super().__new__(meta, name, bases, members)
        class One(metaclass=Counted, tag=1): pass
        """,
        "list(type(One).made)",
        [1],
    ),
    "eval": ("k = 3", "[eval('i * k') for i in range(3)], globals()['k']", ([0, 3, 6], 3)),
    "asyncio": ("import asyncio", "asyncio.run(asyncio.sleep(0, 2))", 2),
}


@pytest.mark.parametrize("case", CASES)
def test_the_serial_result(notebook, case):
    source, expression, expected = CASES[case]
    notebook.here(source)
    for _ in range(2):  # the first round must not have changed the notebook's classes
        assert notebook.agrees(expression) == expected


def test_pickle_finds_the_notebooks_classes_and_functions(notebook):
    notebook.here("import pickle\nclass Net: pass\ndef twice(x): return 2 * x\nnet = Net()")
    routes = ROUTES.keys() - {"dask"}
    notebook.agrees("type(pickle.loads(pickle.dumps(net))) is type(net)", routes)
    notebook.here("""
        import multiprocessing
        def fork():
            with multiprocessing.get_context("fork").Pool(1) as own:
                return own.map(twice, [2])
    """)
    assert notebook.pool.submit(notebook["fork"]).result(60) == [4]


def test_sentinels(notebook, p):
    notebook.here("""
        class Unset: pass
        MISSING, UNSET = object(), Unset()
        def kind(x): return x is MISSING, x is UNSET, MISSING
    """)
    missing, items = notebook["MISSING"], [notebook["MISSING"], notebook["UNSET"], 1]
    expected = [(True, False, missing), (False, True, missing), (False, False, missing)]
    assert p.map(notebook["kind"], items) == expected
    assert [p.submit(notebook["kind"], item).result() for item in items] == expected
    assert p.spmd(notebook["kind"], missing)[0] == expected[0]


def test_a_managers_proxy(p, request):
    request.addfinalizer(resource_tracker._resource_tracker._stop)
    with multiprocessing.get_context("spawn").Manager() as manager:
        seen = manager.list()
        p.map(seen.append, range(3))
        p.spmd(seen.append, 3, workers=1)
        assert sorted(seen) == [0, 1, 2, 3]


ERRORS = """
    class Unreadable(Exception):
        def __init__(self, path): super().__init__(f"cannot read {path}"); self.path = path
    class Http(OSError):
        __slots__ = ("code",)
        def __init__(self, *, code): super().__init__(5, "failed", "a.csv"); self.code = code
    class Several(ExceptionGroup):
        def __new__(cls, count): return super().__new__(cls, "several", [KeyError(count)])
"""


@pytest.mark.parametrize("route", ["future", "map", "block", "dask"])
@pytest.mark.parametrize(
    "raised",
    [
        "Unreadable('a.csv')",
        "Http(code=404)",
        "Several(3)",
        "UnicodeDecodeError('utf-8', b'\\xff', 0, 1, 'bad')",
        "ImportError('no', name='x')",
        "ValueError(bytes(10**6))",
    ],
)
def test_an_error_keeps_its_type_message_and_attributes(notebook, route, raised):
    notebook.here(ERRORS)
    notebook.here(f"expected = {raised}\ndef fail(): raise {raised}")
    with pytest.raises(Exception) as caught:
        ROUTES[route](notebook.pool, notebook["fail"], notebook.namespace)
    error, expected = caught.value, notebook["expected"]
    error = error.error if route == "map" else error.errors[0] if route == "block" else error
    assert (type(error), str(error)) == (type(expected), str(expected))
    for name in ("path", "code", "errno", "filename", "reason", "name"):
        assert getattr(error, name, None) == getattr(expected, name, None)


def test_only_the_part_of_an_error_that_cannot_travel_becomes_text(p):
    def fail():
        error = KeyError("key")
        error.lock, error.count = threading.Lock(), 3
        raise error

    error = p.submit(fail).exception()
    assert (type(error), error.count) == (KeyError, 3) and "lock object" in error.lock


def test_a_lost_worker_breaks_a_future_as_the_standard_says(no_pool):
    with pool.open("local", 1) as p:
        error = p.executor.submit(os._exit, 1).exception()
    assert isinstance(error, concurrent.futures.BrokenExecutor)
    assert isinstance(error, pool.WorkerLostError) and list(error.reasons) == [0]


def test_the_standards_keep_the_type_of_an_exit(p):
    error = p.executor.submit(sys.exit, 3).exception()
    assert isinstance(error, SystemExit) and isinstance(error, pool.PoolError) and error.code == 3


def test_joblibs_initializer_runs_once_on_each_worker(p, tmp_path):
    def prepare(folder):
        (folder / str(os.getpid())).mkdir()

    with p.joblib():
        calls = (delayed(lambda: (tmp_path / str(os.getpid())).exists())() for _ in range(20))
        assert Parallel(initializer=prepare, initargs=(tmp_path,))(calls) == [True] * 20


def test_a_script_waits_for_its_executor(tmp_path):
    script = """if True:
        import pathlib, time, pool
        def write(): time.sleep(0.3); pathlib.Path("done").touch()
        pool.open("local", 1).executor.submit(write)
    """
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert (tmp_path / "done").exists()
