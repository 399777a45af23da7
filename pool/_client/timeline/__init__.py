"""Each rank's compute, communication and waiting in the user's last block.

This runs in the client, on the traces that the workers' meters send.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pool._client.timeline.lanes import Lane, lay_out
from pool._client.timeline.markup import as_html
from pool._client.timeline.rows import TimelineRow, arrange, as_text, duration
from pool._client.timeline.verdict import find_stragglers, judge
from pool._common.errors import PoolError
from pool._common.ranks import plural
from pool._spmd.meter import COMMUNICATION, COMPUTE, LOADING, WAITING

if TYPE_CHECKING:
    from pool._client.blocks.runner import Runner


class Timeline:
    """Where each worker's time went in one block.

    `seconds` is the block's length. `stragglers` has the workers that held it up, slowest first.
    `workers` has a dict of figures for each worker, as `pandas.DataFrame` takes them.
    """

    __module__ = "pool"

    def __init__(
        self, name: str, seconds: float, lanes: Sequence[Lane], *, mpi: bool = False
    ) -> None:
        self._name = name
        self._lanes = lanes
        self._mpi = mpi
        self._slow = find_stragglers(lanes, seconds)
        self.seconds = seconds
        self.stragglers = [lane.worker for lane in self._slow]
        self.workers = [_figures(lane) for lane in lanes]

    def _parts(self) -> tuple[str, list[str], list[TimelineRow], float]:
        lanes, seconds = self._lanes, self.seconds
        title = f"Timeline of {self._name}: {duration(seconds)} on {plural(len(lanes), 'worker')}"
        verdict = judge(lanes, self._slow, seconds, mpi=self._mpi)
        return title, verdict, arrange(lanes, self._slow), seconds

    def __repr__(self) -> str:
        return as_text(*self._parts())

    def _repr_html_(self) -> str:
        return as_html(*self._parts())


def _figures(lane: Lane) -> dict[str, Any]:
    trace = lane.trace
    figures = {
        "start": lane.start,
        "loading": trace.totals[LOADING],
        "compute": trace.totals[COMPUTE],
        "communication": trace.totals[COMMUNICATION],
        "waiting": trace.totals[WAITING],
        "cpu": trace.cpu,
        "bytes_loaded": trace.loaded,
        "bytes_sent": trace.sent,
        "bytes_received": trace.received,
    }
    who = {"worker": lane.worker, "host": lane.host, "outcome": lane.outcome}
    return who | (figures if lane.is_known else dict.fromkeys(figures))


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
