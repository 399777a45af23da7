"""What pool/_arrays/dask_internals.py assumes. A failure here means that Dask has changed."""

import importlib
import inspect
import random
import re

import dask.array as da
import distributed
import numpy as np
import pytest
from dask._task_spec import Task, TaskRef
from distributed.protocol.serialize import dask_serialize

from pool._arrays import dask_internals


@pytest.mark.parametrize(
    ("function", "parameters"),
    [
        (distributed.Scheduler._find_lost_dependencies, "self dsk keys"),
        (distributed.Scheduler.update_graph, "self client"),
        (distributed.Scheduler.transitions, "self recommendations stimulus_id"),
        (distributed.Scheduler.worker_send, "self worker msg"),
        (distributed.Scheduler.start_http_server, "self routes"),
        (distributed.Scheduler.remove_worker, "self address"),
        (distributed.client._set_global_client, "c"),
        (distributed.Client._close, "self fast"),
        (distributed.Client._graph_to_futures, "self"),
        (distributed.Client._handle_cancelled_keys, "self keys reason msg"),
        (distributed.Client._handle_task_erred, "self key exception traceback"),
        (distributed.client.FutureState.set_error, "self exception traceback"),
        (distributed.Worker.get_data, "self comm keys who serializers"),
        (dask_internals._run_task, "task data time_delay"),
    ],
)
def test_signatures(function, parameters):
    expected = parameters.split()
    assert list(inspect.signature(function).parameters)[: len(expected)] == expected


def test_replaced_functions_are_looked_up_at_each_call():
    assert "_run_task_simple" in distributed.worker._run_task.__code__.co_names


@pytest.mark.parametrize("name", dask_internals.DRAWING_MODULES)
def test_a_generator_can_stand_for_the_random_module(name):
    source = inspect.getsource(importlib.import_module(name))
    used = re.findall(r"(?<![\w.])random\.(\w+)", source)
    assert used and all(hasattr(random.Random, attribute) for attribute in used)


def test_handlers_are_cached_where_a_closing_scheduler_looks():
    assert distributed.core._expects_comm.cache_clear and distributed.utils.has_keyword.cache_clear


def test_cupy_serializers_load_lazily():
    assert "cupy" in dask_serialize._lazy


def test_rebind():
    array, other = da.zeros(4, chunks=2), da.arange(4.0, chunks=3)
    array.__dask_keys__()  # which it caches
    dask_internals.rebind(array, other)
    assert (array.name, array.numblocks) == (other.name, (2,))
    np.testing.assert_array_equal(array[1:].compute(scheduler="sync"), [1, 2, 3])


def test_wrap_calls_reaches_into_fused_tasks():
    called = []

    def wrap(function):
        return lambda *args: called.append(function) or function(*args)

    fused = Task.fuse(Task("a", abs, TaskRef("x")), Task("b", str, TaskRef("a")))
    assert dask_internals.wrap_calls(fused, wrap)({"x": -1}) == "1"
    assert called == [abs, str]
