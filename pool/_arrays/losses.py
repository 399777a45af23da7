"""Why data is no longer on the workers, for whoever computes with it later."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from dask.callbacks import Callback
from dask.typing import Key

from pool._errors import PoolClosedError, PoolError, WorkerLostError
from pool._link import Link
from pool._ranks import name_ranks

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


def lost_with(rank: int, link: Link) -> Cause:
    identity = link.state["workers"][rank].get("identity")

    def error() -> PoolError:
        facts = link.state["workers"][rank]
        reason = facts.get("reason") if facts.get("identity") == identity else "it was replaced"
        return WorkerLostError(
            f"This needs data that was lost with worker {rank}{f' ({reason})' if reason else ''}. "
            "Run %pool repair, if you have not yet, and then the cell that made the data.",
            {rank: reason or "it is gone"},
        )

    return error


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
    """With no pool, Dask computes in this process, and would only report a missing key."""
    Callback(start=_check_graph).register()
