"""NumPy's .npy files."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pool._arrays.worker.recutting import Region, shape_of
from pool._common.errors import ConfigError
from pool._numerics.worker.formats import raw
from pool._numerics.worker.formats.base import Source, Target, by_slabs, transposed


def _refuse_name(name: str | None) -> None:
    if name is not None:
        raise ConfigError(f"A .npy file holds one array, which has no name. Leave out {name!r}.")


@contextlib.contextmanager
def open_source(path: Path, name: str | None) -> Iterator[Source]:
    _refuse_name(name)

    def mapped() -> Any:
        """Mapped anew for each slab, so that the pages do not count as this worker's memory."""
        array = np.lib.format.open_memmap(path, "r")
        return array if array.flags.c_contiguous else array.T

    header = np.lib.format.open_memmap(path, "r")
    stored = mapped()
    source = by_slabs(stored.shape, stored.dtype, None, lambda slab: mapped()[slab])

    def read(region: Region) -> Any:
        shape = shape_of(region)
        if shape[1:] != stored.shape[1:] or not stored.dtype.isnative:
            return source.read(region)
        offset = header.offset + region[0].start * stored.strides[0]
        return np.fromfile(path, stored.dtype, np.prod(shape), offset=offset).reshape(shape)

    direct = replace(source, read=read)
    yield direct if header.flags.c_contiguous else transposed(direct)


class NpyTarget(Target):
    """Each worker writes its own bytes, after the header."""

    def prepare(self) -> int:
        _refuse_name(self.name)
        if self.layout.dtype.hasobject:
            raise ConfigError("Python objects have no fixed size. Convert them with astype(...).")
        header = np.lib.format.open_memmap(self.draft, "w+", self.layout.dtype, self.layout.shape)
        raw.reserve(self.draft)
        return int(header.offset)

    def fill(self, prepared: int, piece: Any, region: Region) -> None:
        raw.write(self.draft, prepared, self.layout, piece, region)
