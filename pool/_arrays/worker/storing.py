"""What a NumPy array in the notebook becomes, when Dask's tasks are to write to it."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from pool._common.errors import ConfigError


class MappedFile:
    """A memory map, which is opened for each write."""

    def __init__(self, open_map: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self._open, self._arguments = open_map, arguments

    def __getitem__(self, index: Any) -> Any:
        return np.array(self._open(*self._arguments)[index])

    def __setitem__(self, index: Any, values: Any) -> None:
        (array := self._open(*self._arguments))[index] = values
        array.flush()


class Unreachable:
    """An array that is only in memory."""

    def __setitem__(self, *_: object) -> NoReturn:
        raise ConfigError(
            "Workers cannot write to an array in the notebook's memory, so nothing was stored. "
            "Use `target[...] = x.compute()`, or store to a writable np.memmap or a Zarr array."
        )
