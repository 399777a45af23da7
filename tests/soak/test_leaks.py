"""Growth that the long soak found, and that is too slow for the short one to see."""

import gc
import weakref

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
