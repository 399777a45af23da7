"""Putting an array's pieces on the workers, and giving the notebook a Dask array of them."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import dask.array as da
import distributed
import numpy as np
from dask.core import flatten

from pool._arrays import loop_thread
from pool._arrays.client import losses
from pool._arrays.client.cluster import Cluster
from pool._arrays.layout import Layout, spans
from pool._arrays.worker import making
from pool._client.blocks.runner import Runner
from pool._client.variables.composite import Composite


class Placer:
    """Runs the blocks that make an array's pieces."""

    def __init__(self, cluster: Cluster, runner: Runner) -> None:
        self._cluster = cluster
        self._runner = runner

    def make(self, layout: Layout, maker: making.Maker) -> da.Array:
        with self.placing(layout):
            self._runner.gather(partial(making.make, layout, maker), list(layout.keys))
            return self.adopt(layout)

    def send(self, layout: Layout, array: Any) -> da.Array:
        with self.placing(layout):
            for rank in layout.keys:
                maker = partial(making.given, array[layout.index(rank)])
                self._runner.gather(partial(making.make, layout, maker), [rank])
            return self.adopt(layout)

    def share(self, layout: Layout, composite: Composite) -> da.Array:
        with self.placing(layout):
            self._runner.gather(partial(making.share, layout.keys, composite), list(layout.keys))
            return self.adopt(layout)

    def copy(self, layout: Layout, array: da.Array) -> da.Array:
        """Copy an array into another layout.

        Each worker gets only the slices that it needs, straight from those that have them.
        """
        if not array.size:
            return self.make(layout, making.zeros)
        client = self._cluster.client
        with self.placing(layout):
            parts = client.persist([array[layout.index(rank)] for rank in layout.keys])
            tasks = [
                client.submit(
                    making.assemble, layout, places(part), *blocks(part), workers=[rank], pure=False
                )
                for rank, part in zip(layout.keys, parts, strict=True)
            ]
            try:
                client.gather(tasks)
            except BaseException:
                # The traceback would keep them, and so the work, alive.
                for future in [*tasks, *distributed.futures_of(parts)]:
                    future.release()
                raise
            return self.adopt(layout)

    @contextlib.contextmanager
    def placing(self, layout: Layout) -> Iterator[None]:
        scheduler = self._cluster.scheduler

        def free() -> None:
            for rank, key in layout.keys.items():
                scheduler.free_unknown(scheduler.addresses.get(rank, ""), key)

        with self._runner.turn():
            self._runner.require_free(list(layout.keys))
            self._cluster.enlist()
            try:
                yield
            except BaseException:
                loop_thread.call(free)
                raise

    def adopt(self, layout: Layout) -> da.Array:
        sizes = {r: math.prod(layout.piece_shape(r)) * layout.dtype.itemsize for r in layout.keys}
        meta = np.empty((0,) * len(layout.shape), layout.dtype)
        return da.Array(self.futures(layout, sizes), layout.name, layout.chunks, meta=meta)

    def futures(self, layout: Layout, sizes: dict[int, int]) -> dict[Any, Any]:
        """Tell Dask of the pieces that the workers hold, and of their `sizes` in bytes."""
        client, scheduler, keys = self._cluster.client, self._cluster.scheduler, layout.keys
        futures: dict[Any, Any] = {key: distributed.Future(key, client) for key in keys.values()}
        loop_thread.call(partial(scheduler.adopt, client.id, keys, sizes, layout.on_gpu))
        return futures

    def with_known_shape(self, array: da.Array) -> da.Array:
        """The array with its lengths known. After `x[x > 0]`, only computing tells the lengths."""
        if cause := losses.first_cause(f.key for f in distributed.futures_of(array)):
            raise cause()
        if not any(map(math.isnan, array.shape)):
            return array
        sized: da.Array = self._cluster.client.persist(array).compute_chunk_sizes()
        return sized


def places(array: da.Array) -> list[tuple[slice, ...]]:
    return list(itertools.product(*map(spans, array.chunks)))


def blocks(persisted: da.Array) -> list[Any]:
    """The array's futures, in the order of `places`."""
    futures = {future.key: future for future in distributed.futures_of(persisted)}
    return [futures[key] for key in flatten(persisted.__dask_keys__())]
