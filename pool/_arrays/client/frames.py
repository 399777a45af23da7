"""From a Composite of pandas frames to a Dask DataFrame, and from there into a block."""

from functools import partial
from typing import Any

import distributed
import numpy as np
from dask.base import tokenize

from pool._arrays.client import losses
from pool._arrays.client.cluster import Cluster
from pool._arrays.client.placing import Placer
from pool._arrays.entries import by_worker
from pool._arrays.layout import Layout
from pool._arrays.worker import frames
from pool._arrays.worker.pieces import DistributedFrame
from pool._client.blocks.runner import Runner
from pool._client.variables.composite import Composite
from pool._common.errors import ConfigError, PoolError, TransferError


class Frames:
    """Moves data frames between Dask and blocks. Each side gets a copy."""

    def __init__(self, cluster: Cluster, runner: Runner, placer: Placer) -> None:
        self._cluster = cluster
        self._runner = runner
        self._placer = placer

    def from_composite(self, composite: Composite, axis: int) -> Any:
        """A Dask DataFrame or Series with one partition for each entry."""
        if axis != 0:
            raise ConfigError("Frames are joined by rows. Call to_dask() with no axis.")
        try:
            import dask.dataframe as dd
        except ImportError as error:
            raise PoolError(f'This needs pip install "dask[dataframe]" ({error}).') from None
        ranks = composite.ranks
        empties, sizes = zip(
            *self._runner.gather(partial(frames.sample, composite), ranks), strict=True
        )
        filled = {rank: e for rank, e, size in zip(ranks, empties, sizes, strict=True) if size}
        filled = filled or {ranks[0]: empties[0]}
        _require_same_columns(filled)
        meta = _with_all_categories(list(filled.values()))
        layout = Layout((len(ranks),), np.dtype(object), 0, dict.fromkeys(ranks, 1), False)
        with self._placer.placing(layout):
            self._runner.gather(partial(frames.share, layout.keys, composite, meta), ranks)
            futures = self._placer.futures(layout, dict(zip(ranks, sizes, strict=True)))
        # Not from_delayed, which turns columns of objects into strings and hides its futures.
        return dd.from_graph(futures, meta, (None,) * (len(ranks) + 1), list(futures), "frame")

    def reduce(self, frame: Any, ranks: list[int]) -> tuple[Any, ...]:
        """How to pickle, for a block on `ranks`, a frame whose data is in the pool."""
        if cause := losses.first_cause(f.key for f in distributed.futures_of(frame)):
            raise cause()
        # Kept on the frame, so that the parts are made once and go when it does.
        purpose, parts = vars(frame).get("_pool_parts", (None, []))
        if purpose != (tokenize(frame), ranks) or any(p.status != "finished" for p in parts):
            parts = self._cut(frame, ranks)
            vars(frame)["_pool_parts"] = (tokenize(frame), ranks), parts
        return DistributedFrame, ({r: part.key for r, part in zip(ranks, parts, strict=True)},)

    def _cut(self, frame: Any, ranks: list[int]) -> list[Any]:
        client = self._cluster.client
        partitions = client.compute(frame.to_delayed())
        shares = [partitions[own] for own in frames.partitions_by_rank(len(partitions), len(ranks))]
        parts = [
            client.submit(frames.join, not own, *own or partitions[:1], workers=[rank], pure=False)
            for rank, own in zip(ranks, shares, strict=True)
        ]
        try:
            client.gather(client.map(len, parts, pure=False))
        except BaseException as error:
            for future in [*parts, *partitions]:  # the traceback would keep the work alive
                future.release()
            if isinstance(error, PoolError) or not isinstance(error, Exception):
                raise
            raise TransferError(
                f"This block uses a Dask DataFrame that fails to compute ({type(error).__name__}: "
                f"{error}). Call its compute() in an ordinary cell to see where."
            ) from error
        return parts


def _require_same_columns(empties: dict[int, Any]) -> None:
    def columns(frame: Any) -> list[str]:
        pairs = frame.dtypes.items() if frame.ndim == 2 else [(frame.name, frame.dtype)]
        return [f"{name!r} ({dtype})" for name, dtype in pairs]

    listed = {rank: columns(frame) for rank, frame in empties.items()}
    if len({(empties[rank].ndim, *own) for rank, own in listed.items()}) > 1:
        shared = set.intersection(*map(set, listed.values()))
        odd = {r: [column for column in own if column not in shared] for r, own in listed.items()}
        shown = odd if any(odd.values()) else listed
        texts = {rank: f"[{', '.join(own)}]" for rank, own in shown.items()}
        raise ConfigError(
            "The frames must have the same columns, in one order and with the same dtypes, but "
            f"there is {by_worker(texts)}. Use reindex(columns=...) or astype(...) on the workers."
        )


def _with_all_categories(empties: list[Any]) -> Any:
    """A frame with no rows and every worker's categories. Dask expects them in each partition."""
    from dask.dataframe.dispatch import concat

    try:
        return concat(empties, uniform=True)
    except TypeError as error:
        raise ConfigError(
            f"The workers' categories cannot be joined ({error}). Give them one CategoricalDtype."
        ) from None
