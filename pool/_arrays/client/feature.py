"""A pool's Dask and distributed arrays, as its session sees them. Dask loads at first use."""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from pool._arrays.worker.pieces import is_dask_array
from pool._client.output import say
from pool._client.session import Feature, Session
from pool._client.variables.cache import unused_name
from pool._client.variables.composite import Composite
from pool._client.variables.manifest import is_users_name, list_names
from pool._common.errors import PoolClosedError, PoolError, WorkerLostError

if TYPE_CHECKING:
    from dask.array import Array

    from pool._arrays.client.arrays import Arrays
    from pool._arrays.client.cluster import Cluster

_AXIS = " along axis "  # in the name under which an array's pieces are kept


class ArrayFeature(Feature):
    """Starts Dask on demand.

    `doctor` gives the GPU report, for the error of an array that can have no GPU.
    """

    def __init__(self, session: Session, doctor: Callable[[], object]) -> None:
        self._session = session
        self._doctor = doctor
        self._cluster: Cluster | None = None
        self._arrays: Arrays | None = None
        self._pinned: dict[str, Composite] = {}  # by the layout's name

    def cluster(self) -> "Cluster":
        """Start Dask, here and on each worker that lacks it."""
        session = self._session
        session.wait()
        if self._cluster is None:
            with session.runner.turn():
                from pool._arrays.client.cluster import Cluster

                threads = session.options.cores_per_worker
                self._cluster = self._cluster or Cluster(
                    session.head, session.runner, threads, session.ship_modules
                )
        self._cluster.enlist()
        self._cluster.client.make_default()  # the user may have made another client since
        return self._cluster

    def arrays(self) -> "Arrays":
        cluster, session = self.cluster(), self._session
        if self._arrays is None:
            from pool._arrays.client.arrays import Arrays

            self._arrays = Arrays(cluster, session.runner, self._doctor)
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

    def pieces(self, array: Any) -> tuple[Composite, int] | None:
        """A Composite of an array's very pieces, and their axis, if it is nothing but pieces."""
        runner = self._session.runner
        layout = self._arrays and is_dask_array(array) and self._arrays.views.layout(array)
        if not layout:
            return None
        if layout.name not in self._pinned:
            from pool._arrays.worker import holding

            if not all(map(runner.workers.is_free, layout.keys)):
                return None
            fetch = functools.partial(holding.fetch, layout)
            self._pinned[layout.name] = runner.call(fetch, list(layout.keys), is_users=False)
        return self._pinned[layout.name], layout.axis

    def describe_for_saving(self, array: "Array") -> tuple[Composite, dict[str, Any]]:
        """An array's pieces, computed first if it is a formula, and how they fit together."""
        from pool._arrays.worker import holding

        if (layout := self.arrays().views.layout(array)) is None:
            array = self.arrays().redistribute(array, None, None)
            layout = self.arrays().views.layout(array)
        assert layout is not None
        fetch = functools.partial(holding.fetch, layout)
        pieces = self._session.runner.call(fetch, list(layout.keys), is_users=False)
        shapes = [pieces._entries[rank].summary.shape or () for rank in sorted(layout.keys)]
        sizes = [shape[layout.axis] for shape in shapes]
        return pieces, {"axis": layout.axis, "sizes": sizes, "on_gpu": layout.on_gpu}

    def kept(self, namespace: dict[str, Any]) -> dict[str, Any]:
        """Dask's workers drop their data with the scheduler, which ends with this owner."""
        arrays = {n: v for n, v in list(namespace.items()) if is_dask_array(v) and n[0] != "_"}
        found = {name: self.pieces(array) for name, array in arrays.items()}
        wanted = {array.name for array in arrays.values()}
        self._pinned = {name: own for name, own in self._pinned.items() if name in wanted}
        return {f"{name}{_AXIS}{own[1]}": own[0] for name, own in found.items() if own}

    def warn_of_formulas(self) -> None:
        """Name the notebook's Dask arrays that the next owner will not get."""
        arrays = list(self._session.namespace.items()) if self._arrays else []
        for name in (n for n, v in arrays if is_dask_array(v) and n[0] != "_"):
            if self._session.namespace[name].name not in self._pinned:
                say(
                    f"`{name}` will not come back at attach, since it is a formula. To keep such "
                    f"an array, run this before detach: {name} = p.distribute({name})",
                    error=True,
                )

    def after_restore(self, names: Mapping[str, str]) -> None:
        namespace, restored = self._session.namespace, {}
        for old, new in names.items():
            name, is_array, axis = old.partition(_AXIS)
            if is_array:
                restored[name] = free = unused_name(name, namespace)
                try:
                    namespace[free] = self.from_composite(pieces := namespace.pop(new), int(axis))
                except PoolError as error:
                    namespace[free] = pieces
                    say(f"`{free}` is a Composite of an array's pieces: {error}", error=True)
        if restored:
            say(f"Distributed arrays are back: {list_names(restored)}.")

    def after_replacement(self) -> None:
        if self._cluster:
            self._cluster.enlist()

    def held_on(self, ranks: Collection[int]) -> list[str]:
        self._pinned.clear()
        if not self._cluster or not (keys := self._cluster.only_on(ranks)):
            return []
        from distributed import futures_of

        names = [
            f"`{name}`"
            for name, value in list(self._session.namespace.items())
            if is_dask_array(value) and any(future.key in keys for future in futures_of(value))
            if is_users_name(name)
        ]
        return sorted(names) or ["Dask's data, such as an array in a list or in IPython's `Out`"]

    def was_used(self) -> bool:
        return bool(self._cluster and self._cluster.was_used())

    def close(self) -> None:
        if self._cluster:
            self._cluster.close()
