"""File formats, by suffix. Each has a `Source` to read from, and most a `Target` to write to."""

from pathlib import PurePath
from typing import NamedTuple

from pool._common.errors import ConfigError
from pool._numerics.worker.formats import hdf5, matlab, netcdf, npy, zarr
from pool._numerics.worker.formats.base import Opener, Target


class Format(NamedTuple):
    """How one kind of file is read and written."""

    open: Opener
    target: type[Target] | None


_FORMATS = {
    ".npy": Format(npy.open_source, npy.NpyTarget),
    ".zarr": Format(zarr.open_source, zarr.ZarrTarget),
    **dict.fromkeys([".h5", ".hdf5"], Format(hdf5.open_source, hdf5.Hdf5Target)),
    **dict.fromkeys([".nc", ".nc4"], Format(netcdf.open_source, netcdf.NetcdfTarget)),
    ".mat": Format(matlab.open_source, None),
}


def format_of(path: str) -> Format:
    if "://" in path:
        raise ConfigError(
            f"{path} is not a file of the workers. For a URL, use dask.array.from_zarr or to_zarr."
        )
    if (found := _FORMATS.get(PurePath(path).suffix.lower())) is None:
        raise ConfigError(
            f"The format is chosen by the suffix, and {path} has none of {', '.join(_FORMATS)}. "
            "For an array inside a file or a store, give its name apart, after the path."
        )
    return found
