"""HDF5 files, through h5py.

HDF5 lets only one process write. So one worker reserves a contiguous dataset and closes the file,
and then all write their bytes there.
"""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pool._arrays.worker.recutting import Region, shape_of
from pool._common.errors import ConfigError
from pool._numerics.worker.formats import raw
from pool._numerics.worker.formats.base import Source, Target, choose, need


@contextlib.contextmanager
def open_source(path: Path, name: str | None) -> Iterator[Source]:
    h5py = need("h5py", path.suffix)
    with h5py.File(path, "r") as file:
        if not isinstance(dataset := file.get(name or "/"), h5py.Dataset):
            file.visit((names := list[str]()).append)
            arrays = (other for other in names if isinstance(file[other], h5py.Dataset))
            dataset = file[choose(path, name, arrays)]
        dtype = dataset.dtype.newbyteorder("=")

        def read(region: Region) -> Any:
            piece = np.empty(shape_of(region), dtype)
            if piece.size:
                dataset.read_direct(piece, region)
            return piece

        yield Source(dataset.shape or (), dtype, read)


class Hdf5Target(Target):
    """Writes to a copy of the file, which HDF5 could not repair after a failure."""

    def prepare(self) -> int | None:
        h5py, name, layout = need("h5py", self.path.suffix), self.require_name(), self.layout
        if layout.dtype.kind not in "biufcS":
            raise self.refuse_dtype()
        if self.path.exists():
            with h5py.File(self.path, "r") as old:  # whose lock keeps other writers out
                self._check_place(h5py, old, name)
                shutil.copyfile(self.path, self.draft)
        settings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        settings.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
        settings.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
        with h5py.File(self.draft, "a") as file:
            if name in file:
                del file[name]
            dataset = file.create_dataset(name, layout.shape, layout.dtype, dcpl=settings)
            offset: int | None = dataset.id.get_offset() if dataset.size else None
        raw.reserve(self.draft)
        return offset

    def _check_place(self, h5py: Any, file: Any, name: str) -> None:
        if isinstance(file.get(name), h5py.Group):
            raise self.refuse_group()
        while name := name.rpartition("/")[0]:
            if name in file and file[name].file != file:
                raise ConfigError(
                    f"{name!r} is a link to {file[name].file.filename}. Write to that file."
                )

    def fill(self, prepared: int | None, piece: Any, region: Region) -> None:
        if prepared is not None:
            raw.write(self.draft, prepared, self.layout, piece, region)
