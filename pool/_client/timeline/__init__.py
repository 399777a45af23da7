"""Each rank's compute, communication and waiting in the user's last block.

This runs in the client, on the traces that the workers' meters send.
"""

from typing import TYPE_CHECKING

from pool._client.timeline.lanes import lay_out
from pool._client.timeline.result import Timeline
from pool._common.errors import PoolError

if TYPE_CHECKING:
    from pool._client.blocks.runner import Runner

__all__ = ["Timeline", "of_last_block"]


def of_last_block(runner: "Runner") -> Timeline:
    """Make the timeline. Raises PoolError if no block has run."""
    history = runner.history
    if history is None or not history.asked:
        raise PoolError(
            "There is no block to show. Run a %%spmd cell or p.spmd(fn) first. "
            "%%parfor, futures and Dask have no timeline."
        )
    workers = runner.workers
    gone = {
        rank
        for rank, identity in history.identities.items()
        if workers.head.is_closed or not workers.holds(rank, identity)
    }
    mpi = workers.head.record.options.get("mpi", False)
    return Timeline(history.name, *lay_out(history, gone), mpi=mpi)
