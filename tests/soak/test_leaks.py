"""Growth that the long soak found, and that is too slow for the short one to see."""

import gc
import weakref

import numpy as np

import pool
from tests.support import until


def test_workers_free_a_class_that_the_notebook_has_redefined(cells):
    cells.here("class Model: pass\nmodel = Model()")
    cells("import gc, sys, weakref\nsys.old_class = weakref.ref(type(model))")
    cells.here("class Model: pass\nmodel = Model()")
    assert cells.values("(gc.collect(), vars(sys).pop('old_class')())[1]") == [None] * 4


def test_a_closed_pool_that_used_dask_is_freed(no_pool):
    with pool.open("local", 1) as p:
        p.dask().submit(abs, 1).result()
        assert not any(hook.__module__.startswith("distributed") for hook in gc.callbacks)
        link = weakref.ref(p._session.head)
    del p
    pool.open("local", 1, wait=False).close()  # the last pool is kept, for its logs
    until(lambda: gc.collect() is not None and link() is None, "the pool to be freed", 30)


def test_a_closed_pool_holds_none_of_the_notebooks_variables(no_pool):
    namespace = {"big": np.ones(100_000), "total": 0}
    big = weakref.ref(namespace["big"])
    with pool.open("local", 1) as p:
        p.run_cell("x = big.sum()", namespace)
        p.parfor("for i in range(2): total += big[i]", namespace)
    del namespace["big"]
    until(lambda: gc.collect() is not None and big() is None, "the array to be freed")
