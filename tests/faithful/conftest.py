import os
import sys
import warnings

import pytest
from joblib import Parallel, delayed

from tests.support import Cells


def by_parfor(p, function, namespace):
    namespace["_call"], namespace["_out"] = function, []
    p.parfor("for _i in range(6): _out.append(_call())", namespace)
    del namespace["_call"]
    return namespace.pop("_out")


def by_block(p, function, namespace):
    namespace["call"] = function
    p.run_cell("answer = call()", namespace)
    return namespace.pop("answer").gather()


def by_joblib(p, function, _):
    with p.joblib():
        return Parallel()(delayed(function)() for _ in range(6))


ROUTES = {
    "block": by_block,
    "parfor": by_parfor,
    "map": lambda p, function, _: p.map(lambda _: function(), range(6)),
    "future": lambda p, function, _: [f.result() for f in [p.submit(function) for _ in range(6)]],
    "joblib": by_joblib,
    "dask": lambda p, function, _: [
        p.dask().submit(function, workers=[rank], pure=False).result() for rank in range(p.size)
    ],
}


class Notebook(Cells):
    """Its namespace is `__main__`'s, as in a kernel."""

    def agrees(self, expression, routes=ROUTES):
        """The expression's value here, which it must have by each route too."""
        self.here(f"def probe(): return {expression}")
        expected = self["probe"]()
        for name in routes:
            got = ROUTES[name](self.pool, self["probe"], self.namespace)
            assert got == [expected] * len(got), name
        return expected


@pytest.fixture
def notebook(p, tmp_path, monkeypatch):
    made, before = Notebook(p), set(sys.modules)
    main = type(sys)("__main__")
    made.namespace = vars(main)
    monkeypatch.setitem(sys.modules, "__main__", main)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", ["", *sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", category=sys.modules["pool"].PoolWarning)
        yield made
    made.clear()
    for name in set(sys.modules) - before:
        if str(getattr(sys.modules[name], "__file__", "")).startswith(os.fspath(tmp_path)):
            del sys.modules[name]
