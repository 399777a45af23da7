"""One array, two views: Dask's in the notebook, and a block's pieces.

A block may write to its piece. Dask, though, takes a name to stand for values that never change,
and keeps copies and results under it. So after a write the notebook's array gets a new name, as it
does after `x[...] = 0`, and the old one is retired: what still needs it fails, and says why.
"""

import time
import warnings
import weakref
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import dask.array as da
import distributed
import numpy as np

from pool._arrays import dask_internals, loop_thread
from pool._arrays.client.cluster import Cluster
from pool._arrays.client.placing import Placer
from pool._arrays.layout import Layout, split
from pool._arrays.worker import holding
from pool._arrays.worker.making import UnfitChunk
from pool._arrays.worker.pieces import DistributedArray
from pool._client.blocks.runner import Runner
from pool._client.output import LiveLine
from pool._common.errors import PoolError, PoolWarning, TransferError

_QUIET_SECONDS = 2
_RELEASE_SECONDS = 1
_DETACHED = (
    "This block wrote to a local part of an array that the notebook has assigned to since. The "
    "part is now a copy, so the array has not changed. Call spmd.local_part again."
)
_TWO_CUTS = (
    "This block changed a distributed array of which a block on other ranks still holds local "
    "parts. Those are now copies, and writing to them does not reach the array. Call "
    "spmd.local_part again."
)


@dataclass
class _Record:
    """What is known of one array's pieces."""

    layout: Layout
    owner: weakref.ref[da.Array]  # the array that a write changes
    owner_name: str
    is_lent: bool = False
    is_reachable: bool = False  # by a block that does not name the array
    is_unchecked: bool = False  # shared with a Composite, and no checksum taken yet
    # Once the owner has been assigned to and has pieces of its own: what keeps these, for watching.
    detached: object = None


@dataclass
class _Copies:
    """What blocks needed of an array that was not in pieces. It is kept on the array itself."""

    name: str
    arrays: list[da.Array] = field(default_factory=list)
    value: Any = None


class Views:
    """Lends Dask's arrays to blocks, and takes back what they wrote."""

    def __init__(self, cluster: Cluster, runner: Runner, placer: Placer) -> None:
        self._cluster = cluster
        self._runner = runner
        self._placer = placer
        self._moves = 0
        self._records: dict[str, _Record] = {}
        self._freed: list[Layout] = []  # on GPUs, where the workers may not have heard yet

    def register(self, array: da.Array, layout: Layout, *, shared: bool = False) -> da.Array:
        self._prune()
        self._records[layout.name] = _Record(
            layout, weakref.ref(array), array.name, shared, shared, shared
        )
        return array

    def layout(self, array: da.Array) -> Layout | None:
        """The array's layout, if it is nothing but pieces and each is where it was put."""
        record = self._records.get(array.name)
        return record.layout if record and self._is_whole(record.layout) else None

    def _is_whole(self, layout: Layout) -> bool:
        scheduler = self._cluster.scheduler
        return loop_thread.call(lambda: all(map(scheduler.is_at_home, layout.keys.values())))

    def _prune(self) -> None:
        homes, moved = self._cluster.scheduler.homes, self._cluster.scheduler.moved
        for name, record in list(self._records.items()):
            if not any(key in homes or key in moved for key in record.layout.keys.values()):
                del self._records[name]
                if record.layout.on_gpu:
                    self._freed.append(record.layout)

    def await_freeing(self) -> None:
        """Wait until deleted arrays are freed.

        After `del x`, the next line may need the GPU memory that Dask is yet to free.
        """
        self._runner.tidy()  # which lets go of the arrays that the notebook has deleted
        scheduler, futures = self._cluster.scheduler, self._cluster.client.futures
        layouts = [record.layout for record in self._records.values() if record.layout.on_gpu]
        keys = [key for layout in layouts for key in layout.keys.values()]
        deadline = time.monotonic() + _RELEASE_SECONDS

        def is_on_its_way() -> bool:
            return any(key not in futures and scheduler.is_wanted(key) for key in keys)

        while bool(keys) and loop_thread.call(is_on_its_way) and time.monotonic() < deadline:
            time.sleep(0.002)
        self._prune()
        freed, self._freed = self._freed, []
        ranks = {rank for layout in freed for rank in layout.keys}
        if free := sorted(filter(self._runner.workers.is_free, ranks)):
            keys = [key for layout in freed for key in layout.keys.values()]
            self._runner.gather(partial(holding.await_freeing, keys), free)

    # Into a block

    def reduce(self, array: da.Array, ranks: list[int]) -> tuple[Any, ...]:
        """How to pickle `array` for a block on `ranks`."""
        try:
            return self._reduce(array, ranks)
        except PoolError:
            raise
        except UnfitChunk as error:
            raise TransferError(f"This block cannot have pieces of a Dask array. {error}") from None
        except Exception as error:
            raise TransferError(
                f"This block uses a Dask array that fails to compute ({type(error).__name__}: "
                f"{error}). Call its compute() in an ordinary cell to see where."
            ) from error

    def _reduce(self, array: da.Array, ranks: list[int]) -> tuple[Any, ...]:
        copies = vars(array).get("_pool_copies")
        if copies is None or copies.name != array.name:
            copies = vars(array)["_pool_copies"] = _Copies(array.name)
        if not array.ndim:
            if copies.value is None:
                copies.value = np.asarray(array)
            return np.ndarray.__getitem__, (copies.value, ())
        record = self._find(array, [array, *copies.arrays], ranks)
        if record is None:
            source = self._placer.with_known_shape(array)
            layout = self._plan(source, ranks)
            copies.arrays = [copy for copy in copies.arrays if self.layout(copy)]
            copies.arrays.append(self._placer.copy(layout, source))
            record = self._records[layout.name] = _Record(layout, weakref.ref(array), array.name)
        record.is_lent = True
        self._await_readers([record])
        return DistributedArray, (record.layout,)

    def _find(self, array: da.Array, choices: list[da.Array], ranks: list[int]) -> _Record | None:
        for choice in choices:
            if (layout := self.layout(choice)) and layout.keys.keys() <= set(ranks):
                record = self._records[layout.name]
                owner = record.owner()
                if owner is None or owner.name != record.owner_name:  # as after x = x.persist()
                    record.owner, record.owner_name = weakref.ref(array), array.name
                if record.owner() is array:
                    return record
        return None

    def _plan(self, array: da.Array, ranks: list[int]) -> Layout:
        """Choose the layout in which a block sees the array.

        So that the parts of `x` and `x + 1` line up, it follows what the array came from.
        """
        able = [rank for rank in ranks if rank in self._cluster.scheduler.gpu_ranks]
        on_gpu = bool(able) and self._cluster.is_on_gpu(array)
        ranks = able if on_gpu else ranks
        shape = tuple(map(int, array.shape))
        cut = [axis for axis, chunks in enumerate(array.chunks) if len(chunks) > 1]
        for name in array.dask.layers:
            if (record := self._records.get(name)) and record.layout.keys.keys() <= set(ranks):
                kin = record.layout
                axis = cut[0] if cut else kin.axis
                if axis < len(shape) and array.chunks[axis] == kin.chunks[kin.axis]:
                    return Layout(shape, array.dtype, axis, kin.sizes, on_gpu)
        axis = cut[0] if cut else 0
        sizes = array.chunks[axis] if len(array.chunks[axis]) == len(ranks) else None
        return Layout(shape, array.dtype, axis, split(shape[axis], ranks, sizes), on_gpu)

    def _await_readers(self, records: list[_Record]) -> None:
        """Wait for the tasks that read these pieces.

        A task that read a piece while a block wrote to it would mix old values and new.
        """
        scheduler, client = self._cluster.scheduler, self._cluster.client
        keys = [key for record in records for key in record.layout.keys.values()]
        sent, began, line = client.graphs_sent, time.monotonic(), LiveLine()

        def is_read() -> bool:
            return scheduler.graphs_taken[client.id] < sent or scheduler.has_readers(keys)

        try:
            while bool(keys) and loop_thread.call(is_read):
                self._cluster.raise_if_unusable()
                if (waited := time.monotonic() - began) > _QUIET_SECONDS:
                    text = "Waiting for Dask to finish reading an array that this block can change"
                    line.show(text, f"{waited:.0f} s; interrupt to give up")
                time.sleep(min(0.1, 0.001 + waited / 10))
        finally:
            line.erase()

    # Around a block

    def before_block(self) -> None:
        if self._cluster.scheduler.moved:
            self._cluster.enlist()
        if self._moves != self._cluster.moves:  # the new workers have no checksums
            self._moves = self._cluster.moves
            for record in self._records.values():
                record.is_unchecked = record.is_reachable
        self.await_freeing()
        for record in [r for r in self._within_reach() if r.is_reachable and not r.detached]:
            self._detach_if_assigned(record)
        self._await_readers([r for r in self._records.values() if r.is_reachable])
        if fresh := [r for r in self._within_reach() if r.is_unchecked]:
            self._ask(holding.watch, fresh)
            for record in fresh:
                record.is_unchecked = False

    def _detach_if_assigned(self, record: _Record) -> None:
        """After `x[0] = 1`, `x` is a formula of its old pieces, which a block may write to."""
        owner = record.owner()
        if owner is not None and owner.name != record.owner_name:
            source = self._placer.with_known_shape(owner)
            layout = self._plan(source, sorted(record.layout.sizes))
            copy = self._placer.copy(layout, source)
            record.detached = distributed.futures_of(owner)
            dask_internals.rebind(owner, copy)
            self.register(owner, layout)

    def _within_reach(self) -> list[_Record]:
        is_free = self._runner.workers.is_free
        lent = (record for record in self._records.values() if record.is_lent)
        return [record for record in lent if all(map(is_free, record.layout.keys))]

    def _ask(self, question: Any, records: list[_Record]) -> list[Any]:
        layouts = [record.layout for record in records]
        ranks = sorted({rank for layout in layouts for rank in layout.keys})
        return self._runner.gather(partial(question, layouts), ranks)

    def after_block(self) -> None:
        if not (records := self._within_reach()):
            return
        findings: list[holding.Findings] = self._ask(holding.inspect, records)
        changed = {key for found in findings for key in found.changed}
        still_out = {name for found in findings for name in found.still_out}
        for record in records:
            record.is_reachable = record.layout.name in still_out
        written = [r for r in records if not changed.isdisjoint(r.layout.keys.values())]
        stale = changed | {key for record in written for key in record.layout.keys.values()}
        try:
            if any(record.detached and record.owner() is not None for record in written):
                warnings.warn_explicit(_DETACHED, PoolWarning, "spmd", 0)
            for record in written:
                self._renew(record)
        finally:
            for record in records:
                if not record.is_reachable:
                    record.detached = None
            if stale:
                loop_thread.call(partial(self._cluster.scheduler.retire, stale))

    def _renew(self, record: _Record) -> None:
        owner, old = record.owner(), record.layout
        if owner is None or owner.name != record.owner_name or not self._is_whole(old):
            return
        others = (r for r in self._records.values() if r is not record and r.is_reachable)
        if any(r.owner() is owner and r.owner_name == owner.name for r in others):
            warnings.warn_explicit(_TWO_CUTS, PoolWarning, "spmd", 0)
        new = old.renamed()
        with self._placer.placing(new):
            self._runner.gather(partial(holding.rename, old, new), list(old.keys))
            dask_internals.rebind(owner, self._placer.adopt(new))
        vars(owner).pop("_pool_copies", None)
        self._records[new.name] = replace(
            record, layout=new, owner_name=new.name, is_reachable=True
        )
