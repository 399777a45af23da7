"""A pool's Dask and distributed arrays, as its session sees them. Dask loads at first use."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from pool._client.session import Feature, Session
from pool._client.variables.composite import Composite
from pool._common.errors import PoolClosedError, WorkerLostError

if TYPE_CHECKING:
    from dask.array import Array

    from pool._arrays.client.arrays import Arrays
    from pool._arrays.client.cluster import Cluster


class ArrayFeature(Feature):
    """Starts Dask on demand.

    `doctor` gives the GPU report, for the error of an array that can have no GPU.
    """

    def __init__(self, session: Session, doctor: Callable[[], object]) -> None:
        self._session = session
        self._doctor = doctor
        self._cluster: Cluster | None = None
        self._arrays: Arrays | None = None

    def cluster(self) -> "Cluster":
        """Start Dask, here and on each worker that lacks it."""
        session = self._session
        session.wait()
        if self._cluster is None:
            with session.runner.turn():
                from pool._arrays.client.cluster import Cluster

                threads = session.options.cores_per_worker
                self._cluster = self._cluster or Cluster(session.head, session.runner, threads)
        self._cluster.enlist()
        self._cluster.client.make_default()  # the user may have made another client since
        return self._cluster

    def arrays(self) -> "Arrays":
        cluster, session = self.cluster(), self._session
        if self._arrays is None:
            from pool._arrays.client.arrays import Arrays

            self._arrays = Arrays(cluster, session.runner, session.size, self._doctor)
        return self._arrays

    def from_composite(self, composite: Composite, axis: int) -> Any:
        return self.arrays().from_composite(composite, axis)

    def reduce(self, array: "Array", ranks: list[int]) -> Any:
        return self.arrays().reduce(array, ranks)

    @contextlib.contextmanager
    def around_users_block(self) -> Iterator[None]:
        if self._arrays:
            self._arrays.views.before_block()
        try:
            yield
        finally:
            if self._arrays:
                # Workers that cannot answer are asked after the next block, and it says why.
                with contextlib.suppress(WorkerLostError, PoolClosedError):
                    self._arrays.views.after_block()

    def after_replacement(self) -> None:
        if self._cluster:
            self._cluster.enlist()

    def was_used(self) -> bool:
        return bool(self._cluster and self._cluster.was_used())

    def close(self) -> None:
        if self._cluster:
            self._cluster.close()
