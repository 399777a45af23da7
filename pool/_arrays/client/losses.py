"""Why data is no longer on the workers, for whoever computes with it later."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from dask.callbacks import Callback
from dask.typing import Key

from pool._client.connection import HeadConnection
from pool._client.reports import ended_error
from pool._common.errors import PoolClosedError, PoolError, WorkerLostError
from pool._common.ranks import name_ranks

Cause = Callable[[], PoolError]

# For the whole process, since arrays outlive their pool.
causes: dict[Key, Cause] = {}


def closed() -> PoolError:
    return PoolClosedError(
        "This needs data that was on the workers of a pool that is closed. Open a pool and run "
        "the cell that made it again; to keep an array, compute() it before closing."
    )


def overwritten() -> PoolError:
    return PoolError(
        "This was built from a distributed array that an spmd block has since changed in place, "
        "so the values that it needs are gone. Run the line that built it again. To keep an "
        "array's old values, copy it before the block: old = p.distribute(x)."
    )


def left_in_last_job() -> PoolError:
    return WorkerLostError(
        "This needs data that Dask was still computing when the pool left its last job, or that "
        "could not be taken along. Run it again, or else the cell that made the data."
    )


def gpu_failed(rank: int) -> PoolError:
    return WorkerLostError(
        f"This needs data that was lost when the GPU of worker {rank} failed. Run %pool repair, "
        "if you have not yet, and then the cell that made the data.",
        {rank: "its GPU has failed"},
    )


class LostWith:
    """The cause, should the worker that now has this rank be lost."""

    def __init__(self, rank: int, head: HeadConnection) -> None:
        self.rank = rank
        self.identity = head.status.workers[rank].identity
        self.peer = head.status.workers[rank].peer
        self._head = head

    @property
    def has_moved(self) -> bool:
        """Whether that worker has handed what it held to one in the pool's next job."""
        info = self._head.status.workers.get(self.rank)
        if info is None or not info.is_still(self.identity):
            return False
        return info.awaits_job or info.peer != self.peer

    def __call__(self) -> PoolError:
        status, rank = self._head.status, self.rank
        if status.ending:
            return ended_error(self._head)
        if self.has_moved:
            return left_in_last_job()
        if (info := status.workers.get(rank)) is None:
            return WorkerLostError(f"This needs data of worker {rank}, which a resize has dropped.")
        reason = info.reason if info.identity == self.identity else "since replaced"
        return WorkerLostError(
            f"This needs data that was lost with worker {rank}{f' ({reason})' if reason else ''}. "
            "Run %pool repair, if you have not yet, and then the cell that made the data.",
            {rank: reason or "it is gone"},
        )


def killer(task: Key, rank: int, head: HeadConnection) -> PoolError:
    reason = head.status.workers[rank].reason or "it is gone"
    return WorkerLostError(
        f"Two workers died while running the task {task!r}, so it was not tried again. The last "
        f"was worker {rank} ({reason}). Run %pool repair, and look for the cause in that task.",
        {rank: reason},
    )


def nowhere_to_run(task: Key, absent: Iterable[int]) -> PoolError:
    if not (ranks := sorted(absent)):
        return PoolError(
            f"No worker of this pool may run the task {task!r}. Check its workers= and resources= "
            "(Dask knows the workers by their ranks), or if its worker was replaced, run it again."
        )
    return WorkerLostError(
        f"No worker is left to run the task {task!r}: the pool is without {name_ranks(ranks)}. "
        "Run %pool repair, and then compute it again.",
        dict.fromkeys(ranks, "it is gone"),
    )


def first_cause(keys: Iterable[Key]) -> Cause | None:
    return next(filter(None, map(causes.get, keys)), None)


def _check_graph(graph: Mapping[Key, Any]) -> None:
    needed = (key for task in graph.values() for key in getattr(task, "dependencies", ()))
    if cause := first_cause(key for key in needed if key not in graph):
        raise cause()


@functools.cache
def explain_to_local_schedulers() -> None:
    """Explain an array of a closed pool.

    With no pool, Dask computes in this process, and would only report a missing key.
    """
    Callback(start=_check_graph).register()
