"""Zarr stores in folders, through zarr 3.

Zarr rewrites a whole chunk to change any of it, so two workers must never share one.
"""

import contextlib
import math
import os
import shutil
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pool._arrays.worker.recutting import SLAB_BYTES, Region, band_width, bands, recut
from pool._common.errors import ConfigError, PoolError
from pool._gpu.moving import to_host
from pool._numerics.worker.formats.base import Source, Target, by_slabs, choose, need


def _library() -> Any:
    if (zarr := need("zarr", ".zarr")).__version__.startswith("2."):
        raise PoolError(".zarr files need zarr 3 in the workers' Python: pip install -U zarr")
    return zarr


def _open(path: Path) -> Any:
    """The array or group in a folder. None if there is no folder, or it is empty."""
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return None
    if not any((path / marker).exists() for marker in ("zarr.json", ".zarray", ".zgroup")):
        raise ConfigError(f"{path} is there, and is not a Zarr array or group. Check the path.")
    return _library().open(str(path), mode="r")


@contextlib.contextmanager
def open_source(path: Path, name: str | None) -> Iterator[Source]:
    zarr, array = _library(), _open(path)
    if name is not None or not isinstance(array, zarr.Array):
        if isinstance(array, zarr.Array):
            raise ConfigError(f"{path} is one array, which has no name. Leave out {name!r}.")
        members = () if array is None else array.members(max_depth=None)
        arrays = {key: member for key, member in members if isinstance(member, zarr.Array)}
        array = arrays[choose(path, name, arrays)]
    yield by_slabs(array.shape, array.dtype, array.chunks, array.__getitem__)


class ZarrTarget(Target):
    """The draft is a new array's folder. The rest of a store is not touched."""

    def _steps(self) -> list[Path]:
        """The folders from the store's own down to the array's."""
        parts = [part for part in (self.name or "").split("/") if part]
        if any(part in (".", "..") or "\\" in part for part in parts):
            raise ConfigError(f"{self.name!r} is not a name inside a store. Use one like 'run1/X'.")
        return [self.path.joinpath(*parts[:depth]) for depth in range(len(parts) + 1)]

    def prepare(self) -> None:
        zarr, layout = _library(), self.layout
        if layout.dtype.hasobject:
            raise self.refuse_dtype()
        *groups, old = nodes = list(map(_open, self._steps()))
        if isinstance(old, zarr.Group):
            raise self.refuse_group()
        if any(isinstance(group, zarr.Array) for group in groups):
            raise ConfigError(f"{self.name!r} would lie inside an array of {self.path}. Rename it.")
        version = 3 if nodes[0] is None else nodes[0].metadata.zarr_format
        # xarray opens no store in which an array's axes have no names.
        axes = [f"axis{axis}_{length}" for axis, length in enumerate(layout.shape)]
        if old is not None and old.shape == layout.shape:
            names = getattr(old.metadata, "dimension_names", None)
            axes = names or old.attrs.get("_ARRAY_DIMENSIONS") or axes
        older = {"attributes": {"_ARRAY_DIMENSIONS": axes}, "fill_value": None}
        zarr.create_array(
            str(self.draft),
            shape=layout.shape,
            dtype=layout.dtype,
            chunks=self._chunks(),
            zarr_format=version,
            **(older if version == 2 else {"dimension_names": axes}),
        )

    def _chunks(self) -> tuple[int, ...]:
        layout, itemsize = self.layout, self.layout.dtype.itemsize
        chunks = [max(1, length) for length in layout.shape]
        chunks[layout.axis] = band_width(layout.shape, layout.axis, itemsize)
        while math.prod(chunks) * itemsize > SLAB_BYTES and max(chunks) > 1:
            chunks[chunks.index(max(chunks))] = -(-max(chunks) // 2)
        return tuple(chunks)

    def fill(self, prepared: None, piece: Any, region: Region) -> None:
        # In format 2 a missing chunk would have no value, since xarray takes any for NaN.
        with _library().config.set({"array.write_empty_chunks": True}):
            array = _library().open_array(str(self.draft), mode="r+")
        for band in bands(array.shape, self.layout.axis, array.chunks[self.layout.axis]):
            if (values := recut(piece, region, band)).size:
                array[band] = to_host(values)

    def commit(self) -> None:
        zarr, (*groups, place) = _library(), self._steps()
        version = _open(self.draft).metadata.zarr_format
        for group in groups:
            if _open(group) is None:
                zarr.create_group(str(group), zarr_format=version)
        listed = [group for group in groups if _open(group).metadata.consolidated_metadata]
        # A folder cannot be replaced in one step.
        aside = self.draft.with_suffix(".old")
        try:
            if place.exists():
                os.rename(place, aside)
            os.rename(self.draft, place)
        finally:
            if aside.exists() and not place.exists():
                os.rename(aside, place)
        with warnings.catch_warnings(action="ignore"):  # that consolidating is not standard
            for group in reversed(listed):  # or readers would go by the old array's shape
                zarr.consolidate_metadata(str(group))
        shutil.rmtree(aside, ignore_errors=True)
