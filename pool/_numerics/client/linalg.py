"""Solving, factoring and multiplying by distributed matrices."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from pool._arrays.client.arrays import Arrays
from pool._arrays.client.sparse import SparseMatrix
from pool._arrays.entries import is_sparse
from pool._arrays.layout import Layout, split
from pool._common.errors import ConfigError
from pool._numerics.worker import factoring, products


def _working_type(*dtypes: np.dtype[Any]) -> np.dtype[Any]:
    """The type in which LAPACK takes such values. Integers become float64, as in NumPy."""
    if odd := [dtype for dtype in dtypes if dtype.kind not in "biu" and dtype.char not in "efdFD"]:
        raise TypeError(f"LAPACK cannot compute with {odd[0]}. Convert it with astype(float).")
    return np.result_type(np.float32, *(d if d.kind in "fc" else np.float64 for d in dtypes))


def _require_square(layout: Layout, call: str, advice: str = "") -> None:
    if len(layout.shape) != 2 or layout.shape[0] != layout.shape[1]:
        raise np.linalg.LinAlgError(
            f"{call} needs one square matrix, but this array is {layout.shape}. {advice}".rstrip()
        )


def solve(arrays: Arrays, a: Any, b: Any) -> Any:
    a, matrix = arrays.in_pieces(a)
    _require_square(matrix, "solve", "For least squares, use dask.array.linalg.lstsq.")
    wrong = f"The matrix is {matrix.shape}, so b must be ({len(a)},) or ({len(a)}, k), but it is"
    if np.isscalar(b) or getattr(b, "ndim", None) == 0:
        raise ConfigError(f"{wrong} a single value.")
    b, sides = arrays.in_pieces(b, like=matrix)
    if b.ndim > 2 or len(b) != len(a):
        raise ConfigError(f"{wrong} {b.shape}.")
    sizes = matrix.sizes if matrix.axis == 0 else split(len(a), list(matrix.sizes))
    result = Layout(sides.shape, _working_type(a.dtype, b.dtype), 0, sizes, matrix.on_gpu)
    return arrays.produce(result, "solving", partial(factoring.solve, matrix, sides, result))


def cholesky(arrays: Arrays, a: Any) -> Any:
    a, matrix = arrays.in_pieces(a)
    _require_square(matrix, "cholesky")
    result = replace(matrix.renamed(), dtype=_working_type(a.dtype))
    return arrays.produce(result, "factoring", partial(factoring.cholesky, matrix, result))


class Operator(LinearOperator):
    """A distributed matrix for SciPy's iterative methods. Its vectors are in the notebook."""

    def __init__(self, arrays: Arrays, matrix: Any) -> None:
        if is_sparse(matrix):
            matrix = arrays.distribute(matrix, 0, "auto", None)
        elif not isinstance(matrix, SparseMatrix):
            matrix = arrays.in_pieces(matrix)[0]
        if matrix.ndim != 2:
            raise ConfigError(f"operator needs a matrix, but this array is {matrix.shape}.")
        super().__init__(_working_type(matrix.dtype), matrix.shape)
        self._arrays, self._matrix = arrays, matrix

    def _multiply(self, vectors: Any, adjoint: bool = False) -> Any:
        if isinstance(self._matrix, SparseMatrix):
            layout, rows = self._matrix._layout, self._matrix._living_rows()
        else:  # a block may have written to it since, which renames its pieces
            (self._matrix, layout), rows = self._arrays.in_pieces(self._matrix), None
        vectors = vectors.toarray() if is_sparse(vectors) else np.asarray(vectors)
        vectors = vectors.astype(np.result_type(self.dtype, vectors.dtype), copy=False)
        call = partial(products.term, layout, rows, vectors, adjoint)
        total = np.zeros((self.shape[adjoint], *vectors.shape[1:]), vectors.dtype)
        for rank, term in zip(layout.keys, self._arrays.ask(call, [*layout.keys]), strict=True):
            total[layout.index(rank)[adjoint]] += term
        return total

    def _multiply_adjoint(self, vectors: Any) -> Any:
        return self._multiply(vectors, adjoint=True)

    # The names that SciPy asks a subclass to define.
    _matvec = _matmat = _multiply
    _rmatvec = _rmatmat = _multiply_adjoint

    def __reduce__(self) -> Any:
        raise TypeError("an operator belongs to its notebook; in a block, use spmd.local_part")
