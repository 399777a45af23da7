"""Distributed arrays, from checking the arguments to the Dask array."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from pool._arrays.client.cluster import Cluster
from pool._arrays.client.devices import Devices
from pool._arrays.client.frames import Frames
from pool._arrays.client.placing import Placer, blocks, places
from pool._arrays.client.sparse import SparseMatrix
from pool._arrays.client.views import Views
from pool._arrays.entries import describe, describe_rows, is_sparse, layout_of_entries
from pool._arrays.layout import Layout, check_axis, check_shape, split
from pool._arrays.worker import holding, making, sparse
from pool._arrays.worker.pieces import is_dask_array
from pool._client.blocks.runner import Runner
from pool._client.variables.composite import Composite
from pool._common.errors import ConfigError, PoolError, SpmdError, warn
from pool._gpu.moving import fits, to_host

_RECUT_SPARSE = "This sparse matrix is distributed already. To cut it anew, p.gather it first."


class Arrays:
    """Makes, recuts and gathers distributed arrays, for the methods of `Pool`."""

    def __init__(self, cluster: Cluster, runner: Runner, doctor: Callable[[], object]) -> None:
        self._cluster = cluster
        self._runner = runner
        self._devices = Devices(cluster, runner, doctor)
        self._placer = Placer(cluster, runner)
        self._frames = Frames(cluster, runner, self._placer)
        self.views = Views(cluster, runner, self._placer)

    @property
    def _ranks(self) -> list[int]:
        return sorted(self._runner.workers.head.status.workers)

    def plan(self, shape: Any, dtype: Any, axis: int, device: str, sizes: Any = None) -> Layout:
        """Check the arguments for a new array, and choose its device and its pieces."""
        shape, dtype = check_shape(shape), np.dtype(dtype)
        axis = check_axis(axis, len(shape))
        self.views.await_freeing()
        on_gpu, ranks = self._devices.choose(device, dtype, self._ranks)
        return Layout(shape, dtype, axis, split(shape[axis], ranks, sizes), on_gpu)

    def distribute(self, array: Any, axis: int, device: str, sizes: Any) -> Any:
        if is_sparse(array) or isinstance(array, SparseMatrix):
            return self._distribute_sparse(array, axis, device, sizes)
        if is_dask_array(array):
            return self._copy(array, axis, device, sizes)
        array = _plain(array)
        layout = self.plan(array.shape, array.dtype, axis, device, sizes)
        return self.views.register(self._placer.send(layout, array), layout)

    def redistribute(self, array: da.Array, axis: int | None, sizes: Any) -> da.Array:
        if isinstance(array, SparseMatrix):
            raise TypeError(_RECUT_SPARSE)
        if not is_dask_array(array):
            raise TypeError(
                f"redistribute() takes a distributed array, not this {type(array).__name__}. "
                "Use distribute(), or for a Composite, to_dask()."
            )
        if axis is None:
            own = self.views.layout(array)
            axis = own.axis if own else next((a for a, n in enumerate(array.numblocks) if n > 1), 0)
        return self._copy(array, axis, "gpu" if self._cluster.is_on_gpu(array) else "cpu", sizes)

    def _copy(self, array: da.Array, axis: int, device: str, sizes: Any) -> da.Array:
        array = self._placer.with_known_shape(array)
        layout = self.plan(array.shape, array.dtype, axis, device, sizes)
        return self.views.register(self._placer.copy(layout, array), layout)

    def make(self, maker: making.Maker, shape: Any, dtype: Any, axis: int, device: str) -> da.Array:
        # NumPy turns `str` into a type of one character, and so must the declaration.
        layout = self.plan(shape, np.empty(0, dtype).dtype, axis, device)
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
    ) -> Any:
        if not callable(function):
            raise TypeError(f"from_function() takes a function of the rank, not {function!r}.")
        on_gpu, ranks = self._devices.choose(device, None, self._ranks)
        wish = None if on_gpu and device == "auto" else on_gpu
        entries = spmd(making.from_rank, function, wish, ranks=ranks)
        rows = self._runner.gather(partial(describe_rows, entries), ranks)
        if all(rows):
            found = layout_of_entries(dict(zip(ranks, rows, strict=True)), 0)
            layout = self.plan_sparse(found.shape, found.dtype, axis, device)
            layout = replace(layout, sizes=found.sizes)
            return self.keep_sparse(layout, partial(sparse.keep, layout, entries), ranks)
        array = self.from_composite(entries, axis, shared=False)
        if on_gpu and is_dask_array(array) and not fits(array.dtype):
            self._devices.note_type(array.dtype)
        return array

    def from_composite(self, composite: Composite, axis: int, *, shared: bool = True) -> Any:
        ranks = composite.ranks
        described = self._runner.gather(partial(describe, composite), ranks)
        if all(entry.is_frame for entry in described):
            return self._frames.from_composite(composite, axis)
        layout = layout_of_entries(dict(zip(ranks, described, strict=True)), axis)
        if layout.on_gpu:
            free = list(filter(self._runner.workers.is_free, self._ranks))
            self._devices.choose("gpu", None, free)
        return self.views.register(self._placer.share(layout, composite), layout, shared=shared)

    def reduce(self, collection: Any, ranks: list[int]) -> tuple[Any, ...]:
        """How to pickle a Dask array or DataFrame for a block on `ranks`."""
        return (self.views if is_dask_array(collection) else self._frames).reduce(collection, ranks)

    def gather(self, array: Any) -> Any:
        if isinstance(array, SparseMatrix):
            return array._gather_rows()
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

    # For work that all the holders of an array do together

    def in_pieces(self, array: Any, like: Layout | None = None) -> tuple[da.Array, Layout]:
        """The array as pieces, which last as long as the array that is returned.

        It is copied only if it is not in pieces yet, or not on the workers and device of `like`.
        """
        if is_sparse(array) or isinstance(array, SparseMatrix):
            raise TypeError(
                "This takes a dense array, not a sparse matrix. To solve a sparse system, give "
                "pool.linalg.operator(S) to scipy.sparse.linalg.cg or gmres."
            )
        is_lazy = is_dask_array(array)
        array = self._placer.with_known_shape(array) if is_lazy else _plain(array)
        layout = self.views.layout(array) if is_lazy else None
        if like is None:
            able = self._cluster.scheduler.gpu_ranks
            if layout and (not layout.on_gpu or layout.sizes.keys() <= able):
                return array, layout
            if not is_lazy:
                return self.in_pieces(self.distribute(array, 0, "auto", None))
            return self.in_pieces(self.redistribute(array, None, None))
        if layout and layout.on_gpu == like.on_gpu and layout.keys.keys() <= like.sizes.keys():
            return array, layout
        sizes = split(array.shape[check_axis(0, array.ndim)], list(like.sizes))
        layout = Layout(array.shape, array.dtype.newbyteorder("="), 0, sizes, like.on_gpu)
        if is_lazy:
            return self.views.register(self._placer.copy(layout, array), layout), layout
        placed = self._placer.send(layout, array.astype(layout.dtype, copy=False))
        return self.views.register(placed, layout), layout

    def ask(self, call: Callable[[], Any], ranks: list[int]) -> list[Any]:
        """Run a block of the pool's own, and fetch its results."""
        with _plain_refusals():
            return self._runner.gather(call, ranks)

    def leave(self, call: Callable[[], Any], ranks: list[int] | None = None) -> Composite:
        """Run a block of the pool's own, by default on all workers, and leave its results there."""
        with _plain_refusals():
            return self._runner.call(call, ranks or self._ranks, is_users=False)

    def produce(
        self, layout: Layout, doing: str, call: Callable[[], Any], ranks: list[int] | None = None
    ) -> da.Array:
        """A new array whose pieces are the results of one block, by default on its own workers."""
        call = partial(making.make_together, layout, doing, call)
        with self._placer.placing(layout):
            warning = max(self.ask(call, ranks or list(layout.sizes)))
            array = self.views.register(self._placer.adopt(layout), layout)
        if warning:
            warn(warning, "pool")
        return array

    # Sparse matrices

    def plan_sparse(
        self, shape: Any, dtype: Any, axis: int, device: str, sizes: Any = None
    ) -> Layout:
        if len(shape) != 2 or check_axis(axis, 2):
            raise ConfigError(
                "A sparse matrix must have two axes, and is cut by rows. Leave out axis=, or "
                "distribute its transpose."
            )
        if device in ("auto", "gpu") and not sparse.fits_gpu(dtype):
            if device == "gpu":
                raise ConfigError(
                    f"A GPU cannot hold a sparse matrix of {dtype}. Convert it with astype(float), "
                    'or pass device="cpu".'
                )
            device = "cpu"
        return self.plan(shape, dtype, 0, device, sizes)

    def keep_sparse(
        self, layout: Layout, call: Callable[[], Any], ranks: list[int] | None = None
    ) -> SparseMatrix:
        """A sparse matrix whose rows are the results of one block."""
        return SparseMatrix(layout, self.leave(call, ranks), self)

    def _distribute_sparse(self, matrix: Any, axis: int, device: str, sizes: Any) -> SparseMatrix:
        if isinstance(matrix, SparseMatrix):
            raise TypeError(_RECUT_SPARSE)
        layout = self.plan_sparse(matrix.shape, matrix.dtype, axis, device, sizes)
        matrix, sent = sparse.on_host(matrix).tocsr(), self.leave(type(None))
        for rank in self._ranks:
            sent[rank] = matrix[layout.index(rank)[0]]
        return self.keep_sparse(layout, partial(sparse.keep, layout, sent))

    def multiply(self, matrix: SparseMatrix, other: Any) -> da.Array:
        """`matrix @ other`, cut like the matrix."""
        if is_sparse(other) or isinstance(other, SparseMatrix):
            raise TypeError(
                "S @ x needs a dense x. For a sparse one, multiply spmd.local_part(S) by it in a "
                "%%spmd cell."
            )
        own = matrix._layout
        other, right = self.in_pieces(other, like=own)
        if len(right.shape) > 2 or right.shape[0] != own.shape[1]:
            raise ConfigError(
                f"S @ x needs a vector or matrix with {own.shape[1]} rows, since S is {own.shape}, "
                f"but x is {right.shape}."
            )
        dtype = np.result_type(own.dtype, right.dtype)
        layout = Layout((own.shape[0], *right.shape[1:]), dtype, 0, own.sizes, own.on_gpu)
        call = partial(sparse.multiply, matrix._living_rows(), right, dtype)
        return self.produce(layout, "multiplying by a sparse matrix", call)


@contextlib.contextmanager
def _plain_refusals() -> Iterator[None]:
    """Raise a worker's refusal as it is. Its traceback would show only the pool's own code."""
    try:
        yield
    except SpmdError as failure:
        error = next(iter(failure.errors.values()))
        if isinstance(error, PoolError | np.linalg.LinAlgError | OSError):
            raise error from None
        raise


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
