"""Parts of Dask DataFrames, on the workers."""

from typing import Any

from dask.typing import Key

from pool._arrays.layout import PieceKey, spans, split
from pool._arrays.worker import dask_worker
from pool._common.errors import PoolError
from pool._serialization import definitions
from pool._spmd.current import current_communicator


def share(keys: dict[int, PieceKey], entry: Any, meta: Any) -> None:
    """Give Dask a copy of a frame, since it takes its partitions never to change."""
    # Workers with no rows have often guessed the types. Joining adds the others' categories.
    partition = join(False, meta, entry) if len(entry) else meta
    dask_worker.hold(keys[definitions.worker_rank], partition.copy())


def sample(entry: Any) -> tuple[Any, int]:
    """A frame with no rows, and the bytes of those that it had."""
    return entry.iloc[:0].copy(), entry.size * 8


def partitions_by_rank(count: int, size: int) -> list[slice]:
    """Which partitions each rank of a block gets: neighbouring ones, in order."""
    return spans(split(count, list(range(size))).values())


def join(is_empty: bool, *partitions: Any) -> Any:
    """A Dask task: one rank's part. An empty one takes its columns from a partition."""
    from dask.dataframe.dispatch import concat

    return partitions[0].iloc[:0].copy() if is_empty else concat(list(partitions), uniform=True)


def held_part(keys: dict[int, Key]) -> Any:
    """A copy of this worker's part of a frame whose data is in the pool."""
    if (part := dask_worker.held().get(keys.get(definitions.worker_rank, ""))) is None:
        raise PoolError(
            "This handle is left from an earlier block, and its frame has been changed or deleted "
            "since. Use the frame by the name that it has in the notebook."
        )
    return part.copy()


def computed_part(frame: Any) -> Any:
    """Compute this rank's part of a frame that is only a recipe, such as one that reads files."""
    comm = current_communicator()
    if comm.size == 1 and not comm.block:
        return frame.compute()
    own = partitions_by_rank(frame.npartitions, comm.size)[comm.rank]
    if own.start == own.stop:
        return join(True, frame.partitions[0].compute(scheduler="sync"))
    return frame.partitions[own].compute(scheduler="sync")
