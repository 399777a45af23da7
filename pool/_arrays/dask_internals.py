"""Every use of Dask's private interface. tests/arrays/test_internals.py fails when one changes."""

import contextlib
import functools
import importlib
import random
import types
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

import distributed
import distributed.gc
import distributed.http.scheduler.info
import distributed.worker
import numpy as np
from dask._task_spec import DataNode, GraphNode, Task, _execute_subgraph
from dask.typing import Key
from distributed.comm.tcp import TLSBackend, TLSConnector
from distributed.core import clean_exception, error_message
from distributed.protocol.serialize import dask_serialize, deserialize, serialize, to_serialize
from distributed.security import Security

from pool._transport.sockets import LOOPBACK

DRAWING_MODULES = (
    "dask.sizeof",
    "distributed.comm.core",
    "distributed.scheduler",
    "distributed.utils_comm",
)


class SchedulerBase(distributed.Scheduler):
    """Dask's scheduler, with public ways to what a pool needs of it."""

    def __init__(self, **options: Any) -> None:
        self.graphs_taken: Counter[str] = Counter()
        super().__init__(**options)

    async def start_unsafe(self) -> Any:
        started = await super().start_unsafe()
        # It runs Python in each garbage collection, where an interrupt is printed and lost.
        distributed.gc.disable_gc_diagnosis()
        return started

    async def close(self, *args: Any, **kwargs: Any) -> None:
        try:
            await super().close(*args, **kwargs)
        finally:
            # These hold its bound methods, and so would keep it and its pool for ever.
            distributed.core._expects_comm.cache_clear()
            distributed.utils.has_keyword.cache_clear()

    @property
    def addresses(self) -> Mapping[Any, str]:
        """Each worker's address, by its name."""
        return self.aliases

    @property
    def activity(self) -> int:
        """A number that grows with every change of a task's state."""
        return self.transition_counter

    def start_http_server(self, routes: Any, *_: Any, **__: Any) -> None:
        # The Info pages look one folder too high for their files, which works only at a root.
        distributed.http.scheduler.info.rel_path_statics["rel_path_statics"] = "../.."
        self.services["dashboard"] = self.http_server = self.make_dashboard(routes)

    def make_dashboard(self, routes: Any) -> Any:
        """A hook: the HTTP server that replaces Dask's own."""

    def adopt_data(self, client: str, places: Mapping[Key, tuple[Any, int]]) -> None:
        """Learn of data that the workers hold already: each key's worker, and its size."""
        self.update_data(
            who_has={key: [self.aliases[name]] for key, (name, _) in places.items()},
            nbytes={key: size for key, (_, size) in places.items()},
            client=client,
        )

    def graph_refused(self, wanted: Collection[Key], missing: Collection[Key]) -> None:
        """A hook: `wanted` cannot be computed."""

    def _find_lost_dependencies(self, dsk: Any, keys: set[Key]) -> set[Key]:
        if lost := super()._find_lost_dependencies(dsk, keys):
            self.graph_refused(keys, lost - dsk.keys())
        return lost

    async def update_graph(self, client: str, *args: Any, **kwargs: Any) -> None:
        try:
            await super().update_graph(client, *args, **kwargs)
        finally:
            self.graphs_taken[client] += 1

    def forget_data(self, keys: Iterable[Key], stimulus_id: str) -> None:
        """Forget those keys.

        As if the workers had lost it. What was computed from it already stays.
        """
        tasks = [self.tasks[key] for key in keys if key in self.tasks]
        for task in tasks:
            task.has_lost_dependencies = True
        held = [task.key for task in tasks if task.state == "memory"]
        self.transitions(dict.fromkeys(held, "forgotten"), stimulus_id)

    def tell_workers(self, order: dict[str, Any]) -> None:
        """Send the workers an order. It arrives before any task that is scheduled later."""
        for address in self.workers:
            self.worker_send(address, dict(order))

    def free_unknown(self, address: str, key: Key) -> None:
        """Free what a worker holds without the scheduler's knowledge."""
        if key not in self.tasks and address in self.workers:
            self.worker_send(address, {"op": "free-keys", "keys": [key], "stimulus_id": "pool"})


class ClientBase(distributed.Client):
    """Dask's client, with hooks."""

    graphs_sent = 0

    def before_graph(self) -> None:
        """A hook, called in the submitting thread."""

    def explain(self, key: Key, error: BaseException | None) -> BaseException | None:
        """A hook: a better error for a task that failed, or with None, was cancelled."""
        return None

    def make_default(self) -> None:
        if distributed.client._get_global_client() is not self:
            distributed.client._set_global_client(self)

    def drop_connections(self, address: str) -> None:
        self.rpc.remove(address)

    def mark_present(self, keys: Iterable[Key]) -> None:
        """Make their futures finished now. The scheduler's word may come after the next graph."""
        for key in keys:
            if state := self.futures.get(key):
                state.finish()

    def fail_all(self, error: BaseException) -> None:
        for state in list(self.futures.values()):
            state.set_error(error, None)

    async def disconnect(self) -> None:
        scheduler = self.scheduler
        try:
            await self._close(fast=True)
        finally:
            self.scheduler = scheduler  # or most methods would fail before they reach `sync`

    def _graph_to_futures(self, *args: Any, **kwargs: Any) -> Any:
        self.before_graph()
        with self._refcount_lock:
            futures = super()._graph_to_futures(*args, **kwargs)
            self.graphs_sent += 1
        return futures

    def _handle_cancelled_keys(self, keys: Any, reason: Any = None, msg: Any = None) -> None:
        for key in keys:
            if error := self.explain(key, None):
                super()._handle_task_erred(key, error, None)
            else:
                super()._handle_cancelled_keys([key], reason, msg)

    def _handle_task_erred(
        self, key: Any = None, exception: Any = None, traceback: Any = None
    ) -> None:
        _, exception, traceback = clean_exception(exception, traceback)
        super()._handle_task_erred(key, self.explain(key, exception) or exception, traceback)


class WorkerBase(distributed.Worker):
    """Dask's worker, with hooks."""

    def start_http_server(self, *_: Any, **__: Any) -> None:
        """Starts none, since Dask's would answer anyone."""

    def serializers_for(self, reader: str | None, usual: list[str]) -> Any:
        """A hook: a context that gives the ways to pack data for `reader`, until it has read."""

    def pack_result(self, result: object) -> object:
        """A hook: what to send in place of a result of `Client.run`."""

    def on_order(self, name: str, handler: Callable[..., None]) -> None:
        """Have `handler` take the orders of that name from `SchedulerBase.tell_workers`."""
        self.stream_handlers[name] = handler

    def hold(self, key: Key, value: object) -> None:
        self.update_data({key: value})

    async def get_data(self, comm: Any, keys: Any, who: Any = None, serializers: Any = None) -> Any:
        with self.serializers_for(who, serializers or ["dask", "pickle"]) as chosen:
            return await super().get_data(comm, keys, who, chosen)

    async def run(self, comm: Any, *args: Any, **kwargs: Any) -> Any:
        response = await super().run(comm, *args, **kwargs)
        if "result" in response:
            response["result"] = to_serialize(self.pack_result(response["result"].data))
        return response


class LoopbackSecurity(Security):
    """TLS settings under which a listener is known by its loopback address."""

    __slots__ = Security.__slots__

    def get_listen_args(self, role: str) -> dict[str, Any]:
        # Dask would name a wildcard listener by its route to the internet, and warn without one.
        return {**super().get_listen_args(role), "default_host": LOOPBACK}


def rebind(array: Any, other: Any) -> None:
    """Give the Dask array `array` the contents of `other`, as `array[...] = other` does."""
    array.dask, array._name, array._chunks = other.dask, other.name, other.chunks


_run_task = distributed.worker._run_task_simple


def guard_tasks(guard: Callable[[Any, Any], Any], shown_type: Callable[[Any], Any]) -> None:
    """In this process, `guard(task, inputs)` runs each task. Clients are told `shown_type`."""

    def run(task: Any, data: Any, time_delay: float) -> Any:
        guarded: Any = functools.partial(guard, task)
        outcome: Any = _run_task(guarded, data, time_delay)
        if "type" in outcome:
            outcome["type"] = shown_type(outcome["type"])
        return outcome

    distributed.worker._run_task_simple = run


def survives_sending(error: Exception) -> bool:
    """Whether Dask would deliver the error with its type and its message."""
    sent: Any = error_message(error)
    try:
        arrived = deserialize(*serialize(sent["exception"].data))
        return type(arrived) is type(error) and str(arrived) == str(error)
    except Exception:
        return False


def blocking_work(worker: distributed.Worker) -> set[Key]:
    """Tasks that nobody wants any more, but which run on while others wait for their threads."""
    state = worker.state
    return {task.key for task in state.executing if task.state == "cancelled" and state.ready}


def use_own_random() -> None:
    """Keep Dask from drawing on Python's global generator, which the user may have seeded.

    It samples long messages to size them, so even an idle worker's heartbeats would.
    """
    own = random.Random()
    for name in DRAWING_MODULES:
        vars(importlib.import_module(name))["random"] = own


def drop_cupy_serializers() -> None:
    """Keep Dask from using its serializers for CuPy.

    Dask would load its own at the sight of a CuPy array, and they need Numba or RMM.
    """
    dask_serialize._lazy.pop("cupy", None)


def wrap_calls(node: Any, wrap: Callable[[Any], Any]) -> Any:
    """The task `node`, with `wrap(function)` in place of each function in it."""
    if type(node) is not Task:
        return node
    if node.func is _execute_subgraph:
        inner, *rest = node.args
        inner = {key: wrap_calls(task, wrap) for key, task in inner.items()}
        return Task(node.key, _execute_subgraph, inner, *(wrap_calls(arg, wrap) for arg in rest))
    args = [wrap_calls(arg, wrap) if isinstance(arg, GraphNode) else arg for arg in node.args]
    return Task(node.key, wrap(node.func), *args, **node.kwargs)


@functools.cache
def _array_core() -> Any:
    """A copy of Dask's array module, from before any patch.

    It is slow to load, and only GPU workers need it.
    """
    return types.SimpleNamespace(**vars(importlib.import_module("dask.array.core")))


def is_store(function: Callable[..., Any]) -> bool:
    """Whether Dask writes a chunk to a file or another target with it."""
    return function is _array_core().load_store_chunk or function is np.save


def is_final_join(function: Callable[..., Any]) -> bool:
    """Whether `compute` joins an array's chunks with it."""
    return function is _array_core().finalize


def infer_dtype(*args: Any, **kwargs: Any) -> Any:
    """Dask's own way to learn what a function returns, by calling it on samples."""
    return _array_core().apply_infer_dtype(*args, **kwargs)


@contextlib.contextmanager
def inferring_dtypes(infer: Callable[..., Any]) -> Iterator[None]:
    """Dask calls `infer` in place of `infer_dtype` while this lasts."""
    usual = _array_core().apply_infer_dtype
    modules = [importlib.import_module(f"dask.array.{name}") for name in ("core", "gufunc")]
    for module in modules:
        vars(module)["apply_infer_dtype"] = infer
    try:
        yield
    finally:
        for module in modules:
            vars(module)["apply_infer_dtype"] = usual


@contextlib.contextmanager
def wrapping_targets(wrap: Callable[[Any], Any]) -> Iterator[None]:
    """`da.store` writes to `wrap(target)` while this lasts."""
    usual, core = _array_core().map_blocks, importlib.import_module("dask.array.core")

    @functools.wraps(usual)
    def map_blocks(func: Any, *args: Any, **kwargs: Any) -> Any:
        if func is _array_core().load_store_chunk:
            args = (args[0], wrap(args[1]), *args[2:])
        return usual(func, *args, **kwargs)

    vars(core)["map_blocks"] = map_blocks
    try:
        yield
    finally:
        vars(core)["map_blocks"] = usual


def call_of(task: Any) -> tuple[Any, list[Any]]:
    """The function of one of the scheduler's tasks, and those arguments that are plain values."""
    if type(spec := task.run_spec) is not Task:
        return None, []
    arguments = (*spec.args, *spec.kwargs.values())
    return spec.func, [a.value if isinstance(a, DataNode) else a for a in arguments]


@contextlib.contextmanager
def redirecting(redirect: Callable[[str], Awaitable[str]]) -> Iterator[None]:
    """While this lasts, a TLS connection to `HOST:PORT` is made to what `redirect` gives for it."""
    usual = TLSBackend._connector_class

    class Connector(TLSConnector):
        async def connect(self, address: str, *args: Any, **kwargs: Any) -> Any:
            comm = await super().connect(await redirect(address), *args, **kwargs)
            comm._peer_addr = self.prefix + address
            return comm

    TLSBackend._connector_class = Connector
    try:
        yield
    finally:
        TLSBackend._connector_class = usual
