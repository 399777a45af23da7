"""What Dask needs in the notebook's process and in a worker's: a thread, and to be quiet."""

import asyncio
import functools
import logging
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

import dask

from pool._arrays import dask_internals

T = TypeVar("T")


@functools.cache
def _loop() -> asyncio.AbstractEventLoop:
    # Never stopped: a thread that waited on a stopped loop would wait for ever.
    loop = asyncio.new_event_loop()
    log = logging.getLogger("distributed")
    loop.set_exception_handler(lambda _, what: log.error("%s", what))
    threading.Thread(target=loop.run_forever, name="pool dask", daemon=True).start()
    return loop


def start(work: Coroutine[Any, Any, T]) -> Future[T]:
    return asyncio.run_coroutine_threadsafe(work, _loop())


def run(work: Awaitable[T]) -> T:
    # Not Future.result(): an interrupt could leave its lock held, and Dask's thread stuck on it.
    outcome: SimpleQueue[asyncio.Future[T]] = SimpleQueue()
    _loop().call_soon_threadsafe(lambda: asyncio.ensure_future(work).add_done_callback(outcome.put))
    return outcome.get().result()


def call(work: Callable[[], T]) -> T:
    """Call a function on Dask's thread, where alone its objects may be touched."""

    async def on_the_loop() -> T:
        return work()

    return run(on_the_loop())


def configure() -> None:
    dask_internals.use_own_random()
    dask.config.set(
        {
            # It raises on a host whose driver is broken, which is when a pool is needed to say so.
            "distributed.diagnostics.nvml": False,
            # It samples every thread's stack a hundred times a second, cells included.
            "distributed.worker.profile.enabled": False,
            "distributed.admin.tick.interval": "500ms",  # and this wakes fifty times a second
        }
    )


def divert_logs(handler: logging.Handler) -> Callable[[], None]:
    """Send the log records of Dask to `handler`, and return what undoes that."""
    # Dask gives each of these a handler of its own, which writes to the notebook.
    logs = map(logging.getLogger, ["distributed", "distributed.client", "distributed.gc", "bokeh"])
    before = {log: (log.handlers, log.propagate) for log in logs}
    for log in before:
        log.handlers, log.propagate = [handler], False

    def undo() -> None:
        for log, settings in before.items():
            if handler in log.handlers:
                log.handlers, log.propagate = settings
        handler.close()

    return undo
