"""The Dask worker inside an engine. It has its own threads, so tasks run during a cell."""

import asyncio
import contextlib
import logging
import pickle
import sys
from collections.abc import Iterator
from typing import Any

import dask
import numpy as np
from dask.typing import Key
from distributed import Reschedule
from distributed.core import Status
from distributed.security import Security

from pool._arrays import dask_internals, loop_thread
from pool._arrays.worker import gpu, nearby
from pool._common.errors import PoolError
from pool._protocol.work import Failure
from pool._serialization import definitions
from pool._spmd.current import stay_outside_blocks
from pool._worker import apart, carrying, state
from pool._worker import gpu as own_gpu
from pool._worker.errors import describe_error

FOLLOW = "follow-notebook"
_CONNECT_SECONDS = 30


class _DaskWorker(dask_internals.WorkerBase):
    """Dask's worker, with the pool's ways to pack data."""

    @contextlib.contextmanager
    def serializers_for(self, reader: str | None, usual: list[str]) -> Iterator[list[str]]:
        with nearby.serializers(reader) as first:
            yield [*first, *(gpu.serializers() or usual)]

    def pack_result(self, result: object) -> object:
        return gpu.Portable(result) if gpu.serializers() else result

    async def run(self, comm: Any, *args: Any, **kwargs: Any) -> Any:
        with own_gpu.on_own_device():
            return await super().run(comm, *args, **kwargs)


class CarriedError(Exception):
    """Holds the `Failure` for an error that Dask itself would spoil on its way."""

    def __init__(self, summary: str, failure: Failure | None = None) -> None:
        super().__init__(summary)
        self.failure = failure


_current: _DaskWorker | None = None


def join(port: int, security: Security, threads: int, settings: dict[str, Any]) -> None:
    loop_thread.configure()
    dask.config.set(settings)
    loop_thread.divert_logs(logging.NullHandler())  # `client.get_worker_logs()` still has them
    dask_internals.drop_cupy_serializers()
    dask_internals.guard_tasks(_run_task, lambda kind: np.ndarray if gpu.is_cupys(kind) else kind)
    carrying.dask_data = held
    address = f"{state.worker.settings.head_address}:{port}"
    try:
        loop_thread.run(_join(f"tls://{address}", security, threads))
    except (OSError, RuntimeError) as error:
        raise PoolError(
            f"Dask cannot start here with its scheduler at {address} ({error.__cause__ or error}). "
            "A firewall must let the workers and the notebook reach each other. If it allows only "
            "some ports, give them with --ports."
        ) from None


async def _join(address: str, security: Security, threads: int) -> None:
    global _current
    if _current is not None:  # from before the pool was attached again
        loop_thread.start(_current.close(executor_wait=False))
    _current = _DaskWorker(
        address,
        name=definitions.worker_rank,
        host=state.worker.settings.address,
        port="{}:{}".format(*ports) if (ports := state.worker.settings.ports) else 0,
        security=security,
        nthreads=threads,
        # With a limit, Dask would pause for ever when the memory in use is a cell's.
        memory_limit=0,
        death_timeout=_CONNECT_SECONDS,
    )
    _current.on_order(FOLLOW, _follow)
    await _current.start()
    loop_thread.start(_report_blocking_work(_current))


async def _report_blocking_work(worker: _DaskWorker) -> None:
    """Report cancelled tasks that hold up new ones.

    A thread cannot be interrupted, so the user must learn what new work is waiting for.
    """
    seen: set[Key] = set()
    reported: set[Key] = set()
    while worker.status not in (Status.closed, Status.failed):
        await asyncio.sleep(1)
        seen, lasting = (now := dask_internals.blocking_work(worker)), now & seen
        if lasting - reported:
            print(
                "Dask is waiting for a task of an interrupted computation, which cannot be "
                "stopped. Wait for it, or run %pool restart, which loses the workers' data.",
                file=sys.stderr,
            )
        reported = lasting


def _follow(context: bytes) -> None:
    environment, notebook = state.worker.environment, pickle.loads(context)
    nearby.learn(notebook.peers)
    try:
        environment.note_imports()
        environment.follow(notebook)
        for note in [] if apart.in_block else environment.enter_folder():
            print(f"This worker {note}.", file=sys.stderr)
        environment.reload_edited()
    except (Exception, SystemExit) as error:
        print(
            f"An edited module does not load, so tasks run its old code: {error!r}", file=sys.stderr
        )


def _run_task(task: Any, inputs: Any) -> Any:
    stay_outside_blocks()
    apart.begin_task()
    if not apart.in_block:
        state.worker.environment.enter_folder()
    try:
        return gpu.run_task(task, inputs)
    except (SystemExit, KeyboardInterrupt) as error:  # these would end Dask's thread
        raise RuntimeError(
            f"The task raised {error!r}, which ends it but not the worker."
        ) from None
    except Exception as error:
        # A shuffle raises Reschedule to move a task, and Dask must see it as it is.
        if isinstance(error, Reschedule) or dask_internals.survives_sending(error):
            raise
        failure = describe_error(error, "task", "", state.worker.notebook.token)
        carrier = CarriedError(failure.summary[:500], failure).with_traceback(error.__traceback__)
    raise carrier  # here, so that Dask does not send the original along as its context


def take_back(homes: dict[Key, int]) -> list[Key]:
    """Of what came from the last job, hold the keys that have this rank, and return them."""
    arrived, keys = carrying.arrived_for_dask, []
    for key in list(arrived):
        value = arrived.pop(key)
        if homes.get(key) == definitions.worker_rank:
            hold(key, value)
            keys.append(key)
    return keys


def held() -> dict[Key, Any]:
    """All that Dask holds here."""
    running = _current is not None and _current.status == Status.running
    return _current.data if running else {}  # type: ignore[union-attr, return-value]


def hold(key: Key, value: object) -> None:
    """Give Dask the very object. The scheduler must be told next."""
    worker = _current
    assert worker is not None
    loop_thread.call(lambda: worker.hold(key, value))
