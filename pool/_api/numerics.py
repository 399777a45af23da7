"""`pool.sort` and `pool.quantile`, and the pool on which all numerics run."""

from typing import TYPE_CHECKING, Any

from pool._api.opening import current
from pool._common.errors import PoolError

if TYPE_CHECKING:
    from dask.array import Array
    from numpy.typing import ArrayLike

    from pool._arrays.client.arrays import Arrays


def current_arrays() -> "Arrays":
    """The arrays of the open pool. If the last one has ended, this raises the reason."""
    if (pool := current(closed=True)) is None:
        raise PoolError(
            "This runs on a pool's workers, and is called from an ordinary cell, not from a block "
            "or a task. If no pool is open yet, run %pool open, or pool.open() in a script."
        )
    return pool._arrays.arrays()


def sort(x: "ArrayLike", axis: int | None = -1) -> "Array":
    """`numpy.sort` on the workers, as a distributed array. With `axis=None`, it is flattened."""
    from pool._numerics.client import sorting

    result: Array = sorting.sort(current_arrays(), x, axis)
    return result


def quantile(x: "ArrayLike", q: "ArrayLike", axis: int | None = None) -> Any:
    """`numpy.quantile` of a distributed array, exactly, as NumPy values. `q` is from 0 to 1."""
    from pool._numerics.client import sorting

    return sorting.quantile(current_arrays(), x, q, axis)
