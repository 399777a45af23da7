"""`da.store` into the notebook's own arrays. Left to Dask, each worker would fill a copy."""

import secrets
from collections.abc import Callable
from typing import Any

import numpy as np

from pool._arrays.worker.storing import MappedFile, Unreachable
from pool._serialization.recipes import reduce_memmap


class _Target:
    """Is the array in this process. It travels as its file's name, if it has one."""

    def __init__(self, array: Any) -> None:
        self._array, self._token = array, secrets.token_hex(16)

    def __getitem__(self, index: Any) -> Any:
        return self._array[index]

    def __setitem__(self, index: Any, values: Any) -> None:
        self._array[index] = values

    def __dask_tokenize__(self) -> str:
        return self._token

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        is_writable = isinstance(self._array, np.memmap) and self._array.mode in ("r+", "w+")
        if is_writable and (recipe := reduce_memmap(self._array))[0] is not np.asarray:
            return MappedFile, recipe
        return Unreachable, ()


def as_target(target: Any) -> Any:
    return _Target(target) if isinstance(target, np.ndarray) else target
