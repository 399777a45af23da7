"""Distributed arrays, from checking the arguments to the Dask array."""

from collections.abc import Callable
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from pool._arrays.client.cluster import Cluster
from pool._arrays.client.devices import Devices
from pool._arrays.client.placing import Placer, blocks, places
from pool._arrays.client.views import Views
from pool._arrays.entries import describe, layout_of_entries
from pool._arrays.layout import Layout, check_axis, check_shape, split
from pool._arrays.worker import holding, making
from pool._arrays.worker.pieces import is_dask_array
from pool._client.blocks.runner import Runner
from pool._client.variables.composite import Composite
from pool._common.errors import ConfigError
from pool._gpu.moving import fits, to_host


class Arrays:
    """Makes, recuts and gathers distributed arrays, for the methods of `Pool`."""

    def __init__(
        self, cluster: Cluster, runner: Runner, size: int, doctor: Callable[[], object]
    ) -> None:
        self._cluster = cluster
        self._runner = runner
        self._ranks = list(range(size))
        self._devices = Devices(cluster, runner, doctor)
        self._placer = Placer(cluster, runner)
        self.views = Views(cluster, runner, self._placer)

    def _plan(self, shape: Any, dtype: Any, axis: int, device: str, sizes: Any = None) -> Layout:
        shape, dtype = check_shape(shape), np.dtype(dtype)
        axis = check_axis(axis, len(shape))
        self.views.await_freeing()
        on_gpu, ranks = self._devices.choose(device, dtype, self._ranks)
        return Layout(shape, dtype, axis, split(shape[axis], ranks, sizes), on_gpu)

    def distribute(self, array: Any, axis: int, device: str, sizes: Any) -> da.Array:
        if is_dask_array(array):
            array = self._placer.with_known_shape(array)
            layout = self._plan(array.shape, array.dtype, axis, device, sizes)
            return self.views.register(self._placer.copy(layout, array), layout)
        array = _plain(array)
        layout = self._plan(array.shape, array.dtype, axis, device, sizes)
        return self.views.register(self._placer.send(layout, array), layout)

    def redistribute(self, array: da.Array, axis: int | None, sizes: Any) -> da.Array:
        if not is_dask_array(array):
            raise TypeError(
                f"redistribute() takes a distributed array, not this {type(array).__name__}. "
                "Use distribute(), or for a Composite, to_dask()."
            )
        if axis is None:
            own = self.views.layout(array)
            axis = own.axis if own else next((a for a, n in enumerate(array.numblocks) if n > 1), 0)
        return self.distribute(
            array, axis, "gpu" if self._cluster.is_on_gpu(array) else "cpu", sizes
        )

    def make(self, maker: making.Maker, shape: Any, dtype: Any, axis: int, device: str) -> da.Array:
        # NumPy turns `str` into a type of one character, and so must the declaration.
        layout = self._plan(shape, np.empty(0, dtype).dtype, axis, device)
        return self.views.register(self._placer.make(layout, maker), layout)

    def random(self, shape: Any, dtype: Any, axis: int, device: str, seed: Any) -> da.Array:
        if np.dtype(dtype) not in (np.float32, np.float64):
            raise ConfigError(
                f"random() makes float32 or float64, not {np.dtype(dtype)}. For other values, use "
                "from_function(lambda rank: spmd.rng.integers(...))."
            )
        if seed is not None and not (isinstance(seed, int | np.integer) and seed >= 0):
            raise ConfigError(f"seed must be a whole number, 0 or more, not {seed!r}.")
        return self.make(partial(making.random, seed), shape, dtype, axis, device)

    def from_function(
        self, function: Callable[[int], Any], axis: int, device: str, spmd: Callable[..., Composite]
    ) -> da.Array:
        if not callable(function):
            raise TypeError(f"from_function() takes a function of the rank, not {function!r}.")
        on_gpu, ranks = self._devices.choose(device, None, self._ranks)
        wish = None if on_gpu and device == "auto" else on_gpu
        entries = spmd(making.from_rank, function, wish, ranks=ranks)
        array = self.from_composite(entries, axis, shared=False)
        if on_gpu and not fits(array.dtype):
            self._devices.note_type(array.dtype)
        return array

    def from_composite(self, composite: Composite, axis: int, *, shared: bool = True) -> da.Array:
        ranks = composite.ranks
        described = self._runner.gather(partial(describe, composite), ranks)
        layout = layout_of_entries(dict(zip(ranks, described, strict=True)), axis)
        if layout.on_gpu:
            free = list(filter(self._runner.workers.is_free, self._ranks))
            self._devices.choose("gpu", None, free)
        return self.views.register(self._placer.share(layout, composite), layout, shared=shared)

    def gather(self, array: Any) -> Any:
        if isinstance(array, Composite):
            return array.gather()
        if not is_dask_array(array):
            return array
        array = self._placer.with_known_shape(array)
        layout = self.views.layout(array)
        if layout and all(map(self._runner.workers.is_free, layout.keys)):
            chunks = self._runner.gather(partial(holding.fetch, layout), list(layout.keys))
        else:
            client = self._cluster.client
            chunks = client.gather(blocks(client.persist(array)))
        if not array.ndim:
            return chunks[0][()] if self._cluster.is_on_gpu(array) else chunks[0]
        return making.joined(places(array), chunks, np, array.shape, array.dtype)


def _plain(value: Any) -> Any:
    if isinstance(value, Composite):
        raise TypeError("A Composite is on the workers already. Join it with its to_dask().")
    if np.ma.isMaskedArray(value):
        raise TypeError(
            "A masked array would lose its mask. Distribute array.filled(np.nan), or its .data "
            "and .mask apart."
        )
    if making.has_units(value):
        raise ConfigError(
            f"This {type(value).__name__} would lose its units. Convert it to the unit that you "
            "want, and distribute its bare numbers."
        )
    array = np.asarray(to_host(value))
    if array.dtype.kind in "fc" and array.ndim == 2 and hasattr(type(value), "dtypes"):
        _refuse_rounded_columns(value, array)
    if not array.ndim and array.dtype.hasobject:
        raise TypeError(
            f"distribute() takes an array, not this {type(value).__name__}. Convert it to a "
            "dense NumPy array first."
        )
    return array


def _refuse_rounded_columns(frame: Any, array: Any) -> None:
    limit = 2 ** (np.finfo(array.dtype).nmant + 1)
    for name, dtype, column in zip(frame.columns, frame.dtypes, array.T, strict=True):
        if "int" in str(dtype).lower() and (abs(column) >= limit).any():
            raise ConfigError(
                f"An array has one type, and as {array.dtype} the large integers in the column "
                f"{name!r} would be rounded. Distribute that column by itself, or leave it out."
            )
