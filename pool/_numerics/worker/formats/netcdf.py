"""NetCDF files, through netCDF4. Only one process may write, so the workers take turns."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pool._arrays.worker.recutting import Region, slab_width, slabs, whole, within
from pool._common.errors import ConfigError
from pool._gpu.moving import to_host
from pool._numerics.worker.formats.base import Source, Target, by_slabs, choose, need
from pool._spmd.api import spmd

_MARKS_OF_GAPS = {"_FillValue", "missing_value", "valid_min", "valid_max", "valid_range"}


def _variables(group: Any) -> dict[str, Any]:
    found = {f"{group.path}/{name}".lstrip("/"): v for name, v in group.variables.items()}
    for inner in group.groups.values():
        found |= _variables(inner)
    return found


def _chunks(variable: Any) -> tuple[int, ...] | None:
    return tuple(chunks) if isinstance(chunks := variable.chunking(), list) else None


@contextlib.contextmanager
def open_source(path: Path, name: str | None) -> Iterator[Source]:
    """Packed values are unpacked, and missing ones become NaN, as in xarray and MATLAB."""
    with need("netCDF4", path.suffix).Dataset(path) as file:
        variables = _variables(file)
        variable = variables[choose(path, name, variables)]
        variable.set_auto_chartostring(False)
        sample = variable[tuple(slice(0, min(1, length)) for length in variable.shape)]
        dtype = np.asarray(sample).dtype
        if dtype.kind in "iu" and _MARKS_OF_GAPS & set(variable.ncattrs()):
            dtype = np.dtype(float)
        variable.set_auto_mask(dtype.kind == "f")

        def get(slab: Region) -> Any:
            values = variable[slab]
            return np.ma.filled(values.astype(dtype), np.nan) if dtype.kind == "f" else values

        yield by_slabs(variable.shape, dtype, _chunks(variable), get)


class NetcdfTarget(Target):
    """NetCDF cannot delete a variable, so all the others are copied to the draft."""

    def prepare(self) -> None:
        library, name, layout = need("netCDF4", self.path.suffix), self.require_name(), self.layout
        if layout.dtype.kind not in "iu" and layout.dtype.char not in "fd":
            raise self.refuse_dtype()
        with contextlib.ExitStack() as files:
            old = files.enter_context(library.Dataset(self.path)) if self.path.exists() else None
            model = "NETCDF4" if old is None else old.data_model
            if model not in ("NETCDF4", "NETCDF3_64BIT_DATA") and layout.dtype.char not in "bhifd":
                raise self.refuse_dtype()  # netCDF4 would cut int64 down to int32
            new = files.enter_context(library.Dataset(self.draft, "w", format=model))
            replaced = None
            if old is not None:
                old.set_auto_maskandscale(False)
                old.set_auto_chartostring(False)
                self._copy(old, new)
                replaced = _variables(old).get(name)
            if replaced is not None and replaced.shape == layout.shape:
                dimensions = replaced.dimensions
            else:
                dimensions = [f"axis{axis}_{length}" for axis, length in enumerate(layout.shape)]
                for dimension, length in zip(dimensions, layout.shape, strict=True):
                    if dimension not in new.dimensions:
                        new.createDimension(dimension, length)
            new.createVariable(name, layout.dtype.newbyteorder("="), dimensions, fill_value=False)

    def _copy(self, old: Any, new: Any) -> None:
        """Copy a group, but for the variable that is being replaced."""
        if old.path.strip("/") == self.require_name():
            raise self.refuse_group()
        if old.cmptypes or old.vltypes or old.enumtypes:
            raise ConfigError(
                f"{self.path} defines types of its own, which would be lost. Write to a new file."
            )
        new.setncatts({key: old.getncattr(key) for key in old.ncattrs()})
        for name, dimension in old.dimensions.items():
            new.createDimension(name, None if dimension.isunlimited() else len(dimension))
        for name, variable in old.variables.items():
            if f"{old.path}/{name}".lstrip("/") != self.require_name():
                _copy_variable(variable, new)
        for name, group in old.groups.items():
            self._copy(group, new.createGroup(name))

    def fill(self, prepared: None, piece: Any, region: Region) -> None:
        width = slab_width(piece.shape, 0, piece.dtype.itemsize)
        for turn in range(spmd.size):
            if turn == spmd.rank and piece.size:
                with need("netCDF4", self.path.suffix).Dataset(self.draft, "a") as file:
                    for slab in slabs(region, 0, width):
                        file[self.require_name()][slab] = to_host(piece[within(slab, region)])
            spmd.barrier()


def _copy_variable(old: Any, group: Any) -> None:
    attributes, filters = {key: old.getncattr(key) for key in old.ncattrs()}, old.filters() or {}
    new = group.createVariable(
        old.name,
        old.dtype,
        old.dimensions,
        compression=next((key for key in ("zlib", "zstd", "bzip2") if filters.get(key)), None),
        **{key: filters[key] for key in ("complevel", "shuffle", "fletcher32") if key in filters},
        chunksizes=_chunks(old),
        endian=old.endian(),
        fill_value=attributes.pop("_FillValue", None),
    )
    new.setncatts(attributes)
    new.set_auto_maskandscale(False)
    new.set_auto_chartostring(False)
    if not old.shape:
        new[...] = old[...]
    elif old.size:
        for slab in slabs(whole(old.shape), 0, slab_width(old.shape, 0, 8)):
            new[slab] = old[slab]
