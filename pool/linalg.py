"""Linear algebra for distributed arrays, on the workers' CPUs or GPUs. The names are NumPy's."""

from typing import TYPE_CHECKING, Any

from numpy.linalg import LinAlgError

from pool._api.numerics import current_arrays
from pool._numerics.client import linalg as _linalg

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

__all__ = ["LinAlgError", "cholesky", "operator", "solve"]


def solve(a: "ArrayLike", b: "ArrayLike") -> Any:
    """The distributed `x` for which `a @ x == b`, by LU with pivoting across all the workers.

    `b` is a vector, or has a column for each right-hand side. A singular matrix raises
    `LinAlgError`, and one that is singular but for rounding gives a warning.
    """
    return _linalg.solve(current_arrays(), a, b)


def cholesky(a: "ArrayLike") -> Any:
    """The distributed lower triangle `L` for which `L @ L.conj().T == a`.

    Only the lower triangle of `a` is read. Raises `LinAlgError` unless it is positive definite.
    """
    return _linalg.cholesky(current_arrays(), a)


def operator(a: Any) -> Any:
    """A SciPy `LinearOperator` whose products run on the workers. `a` is dense or sparse."""
    return _linalg.Operator(current_arrays(), a)
