"""A sparse matrix whose rows are on the workers, as the notebook sees it."""

from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from pool._arrays.layout import Layout
from pool._arrays.worker import sparse
from pool._arrays.worker.pieces import DistributedRows
from pool._client.variables.composite import Composite
from pool._common.ranks import name_ranks
from pool._spmd.operators import join

if TYPE_CHECKING:
    from pool._arrays.client.arrays import Arrays

_ADVICE = (
    "A distributed sparse matrix S supports S @ x and pool.linalg.operator(S), which has .T too. "
    "For anything else, work on spmd.local_part(S) in a %%spmd cell, or fetch it with p.gather(S)."
)


class SparseMatrix:
    """A CSR matrix, cut by rows. `S @ x` is a distributed array."""

    __array_ufunc__ = None  # or NumPy would take it for a single object
    ndim = 2

    def __init__(self, layout: Layout, rows: Composite, arrays: "Arrays") -> None:
        self._layout = layout
        self._rows = rows
        self._arrays = arrays
        self.shape, self.dtype = layout.shape, layout.dtype

    def __repr__(self) -> str:
        where = f"{'the GPUs of ' * self._layout.on_gpu}{name_ranks(list(self._layout.keys))}"
        return f"<distributed sparse matrix {self.shape} {self.dtype}, by rows on {where}>"

    def __matmul__(self, other: Any) -> Any:
        return self._arrays.multiply(self, other)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name if name.startswith("_") else f"There is no .{name}. {_ADVICE}")

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise TypeError(_ADVICE)

    __array__ = __getitem__ = __setitem__ = __rmatmul__ = __neg__ = __truediv__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _refuse

    def _living_rows(self) -> Composite:
        """The workers' rows. Raises if some were lost with their worker or their pool."""
        self._rows._require(list(self._layout.keys), on_workers=True)
        return self._rows

    def _gather_rows(self) -> Any:
        call = partial(sparse.on_host, self._living_rows())
        return join(self._arrays.ask(call, list(self._layout.keys)), 0)

    def _reduce_for_workers(self, _: object) -> tuple[Any, ...]:
        return DistributedRows, (self._layout, self._living_rows())
