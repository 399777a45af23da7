"""`Pool`'s methods for Dask and distributed arrays. Dask is imported at the first call."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal

from pool._api.upkeep import UpkeepMethods
from pool._common.errors import PoolClosedError, WorkerLostError

if TYPE_CHECKING:
    import distributed
    from dask.array import Array
    from numpy.typing import ArrayLike, DTypeLike

    from pool._arrays.client.arrays import Arrays
    from pool._arrays.client.cluster import Cluster

Device = Literal["auto", "gpu", "cpu"]
Shape = int | Sequence[int]


class ArrayMethods(UpkeepMethods):
    _cluster: "Cluster | None" = None
    _made_arrays: "Arrays | None" = None

    def _connect_workers(self) -> None:
        super()._connect_workers()
        runner = self._runner
        runner.as_dask_array = lambda entries, axis: self._arrays().from_composite(entries, axis)
        runner.reduce_dask_array = lambda array, ranks: self._arrays().views.reduce(array, ranks)
        self._around_block = self._noticing_writes

    @contextlib.contextmanager
    def _noticing_writes(self) -> Iterator[None]:
        if self._made_arrays:
            self._made_arrays.views.before_block()
        try:
            yield
        finally:
            if self._made_arrays:
                # Workers that cannot answer are asked after the next block, and it says why.
                with contextlib.suppress(WorkerLostError, PoolClosedError):
                    self._made_arrays.views.after_block()

    def _start_dask(self) -> "Cluster":
        self.wait()
        if self._cluster is None:
            from pool._arrays.client.cluster import Cluster

            with self._runner.turn():
                if self._cluster is None:
                    cluster = Cluster(self._head, self._runner, self._options.cores_per_worker)
                    self._cluster = cluster
                    self._cleanups.callback(cluster.close)
                    self._after_replacement.append(lambda _: cluster.enlist())
                    self._reminders.signs_of_use.append(cluster.was_used)
                    self._head.on_state.append(cluster.state_changed)
        self._cluster.enlist()
        self._cluster.client.make_default()  # the user may have made another client since
        return self._cluster

    def _arrays(self) -> "Arrays":
        cluster = self._start_dask()
        if self._made_arrays is None:
            from pool._arrays.client.arrays import Arrays

            self._made_arrays = Arrays(cluster, self._runner, self.size, self.doctor)
        return self._made_arrays

    def dask(self) -> "distributed.Client":
        """A Dask client on the pool's own workers, and Dask's default until the pool closes."""
        return self._start_dask().client

    def distribute(
        self,
        array: "ArrayLike",
        axis: int = 0,
        device: Device = "auto",
        *,
        sizes: Sequence[int] | None = None,
    ) -> "Array":
        """A copy of `array`, cut along `axis` into one piece for each worker, as a Dask array.

        `sizes` are the pieces' lengths; the default is that of `numpy.array_split`.
        """
        return self._arrays().distribute(array, axis, device, sizes)

    def redistribute(
        self, array: "Array", axis: int | None = None, *, sizes: Sequence[int] | None = None
    ) -> "Array":
        """The same values on the same kind of device, cut along another axis or to other sizes."""
        return self._arrays().redistribute(array, axis, sizes)

    def gather(self, array: "Array") -> Any:
        """The whole array as NumPy. Unlike with `compute()`, no worker ever holds all of it."""
        return self._arrays().gather(array)

    def zeros(
        self, shape: Shape, dtype: "DTypeLike" = float, *, axis: int = 0, device: Device = "auto"
    ) -> "Array":
        """A distributed array of zeros, made on the workers."""
        from pool._arrays.worker.making import zeros

        return self._arrays().make(zeros, shape, dtype, axis, device)

    def ones(
        self, shape: Shape, dtype: "DTypeLike" = float, *, axis: int = 0, device: Device = "auto"
    ) -> "Array":
        """A distributed array of ones, made on the workers."""
        from pool._arrays.worker.making import ones

        return self._arrays().make(ones, shape, dtype, axis, device)

    def random(
        self,
        shape: Shape,
        dtype: "DTypeLike" = float,
        *,
        axis: int = 0,
        device: Device = "auto",
        seed: int | None = None,
    ) -> "Array":
        """A distributed array, uniform on [0, 1). Without `seed`, it draws on `spmd.rng`."""
        return self._arrays().random(shape, dtype, axis, device, seed)

    def from_function(
        self, function: Callable[[int], Any], *, axis: int = 0, device: Device = "auto"
    ) -> "Array":
        """A distributed array whose pieces are `function(rank)`, each made on its worker."""
        return self._arrays().from_function(function, axis, device, self.spmd)
