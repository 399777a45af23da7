"""The layout that a Composite's entries make, if they can be joined into one array."""

import sys
from typing import Any, NamedTuple

import numpy as np

from pool._arrays.layout import Layout, check_axis
from pool._common.errors import ConfigError
from pool._common.ranks import group_ranks, name_ranks
from pool._gpu.moving import is_gpu_array

_CONVERSIONS = {
    "MaskedArray": "Take its .filled(np.nan)",
    "DataFrame": "Make them all pandas frames, as with polars' .to_pandas(), or all arrays",
    **{
        f"{form}_{kind}": "For a sparse matrix, use p.from_function. Else take its .toarray()"
        for form in ("csr", "csc", "coo", "dia")
        for kind in ("array", "matrix")
    },
    "matrix": "Wrap it in np.asarray(...)",
    "recarray": "Wrap it in np.asarray(...)",
}


class Description(NamedTuple):
    """The shape, dtype and device of one entry."""

    kind: str
    shape: tuple[int, ...] | None = None  # None for what is not a plain array
    dtype: Any = None
    on_gpu: bool = False
    is_frame: bool = False  # a DataFrame or Series of pandas


def describe(value: Any) -> Description:
    if (pandas := sys.modules.get("pandas")) and isinstance(
        value, pandas.DataFrame | pandas.Series
    ):
        return Description(type(value).__name__, is_frame=True)
    if type(value) in (np.ndarray, np.memmap) or is_gpu_array(value):
        return Description(type(value).__name__, value.shape, value.dtype, is_gpu_array(value))
    return Description(type(value).__name__)


def describe_rows(value: Any) -> Description | None:
    """Describe a sparse matrix of SciPy or CuPy. None for any other value."""
    if not is_sparse(value) or value.ndim != 2:
        return None
    on_gpu = type(value).__module__.startswith("cupy")
    return Description(type(value).__name__, value.shape, value.dtype, on_gpu)


def is_sparse(value: object) -> bool:
    libraries = map(sys.modules.get, ("scipy.sparse", "cupyx.scipy.sparse"))
    return any(library and library.issparse(value) for library in libraries)


def layout_of_entries(entries: dict[int, Description], axis: int) -> Layout:
    shapes = {rank: entry.shape for rank, entry in entries.items() if entry.shape}
    if len(shapes) < len(entries):
        kinds = {
            rank: f"a single {entry.dtype}" if entry.shape == () else f"a {entry.kind}"
            for rank, entry in entries.items()
            if rank not in shapes
        }
        advice = next(
            (_CONVERSIONS[entry.kind] for entry in entries.values() if entry.kind in _CONVERSIONS),
            "Wrap it in np.atleast_1d(...)",
        )
        raise ConfigError(
            f"Each piece must be a NumPy or CuPy array with at least one axis, but there is "
            f"{by_worker(kinds)}. {advice} on the workers, or gather() it."
        )
    first = max(shapes.values(), key=len)
    axis = check_axis(axis, len(first))
    if len({(len(s), s[:axis], s[axis + 1 :]) for s in shapes.values()}) > 1:
        raise ConfigError(
            f"The pieces cannot be joined along axis {axis}, since their other axes differ: "
            f"{by_worker(shapes)}. Choose another axis, or reshape them on the workers."
        )
    sizes = {rank: shape[axis] for rank, shape in shapes.items()}
    filled = {rank: entry for rank, entry in entries.items() if sizes[rank]} or entries
    if len({entry.dtype for entry in filled.values()}) > 1:
        dtypes = {rank: entry.dtype for rank, entry in filled.items()}
        raise ConfigError(
            f"The pieces must have one dtype, but they are {by_worker(dtypes)}. "
            "Convert them with astype(...) on the workers."
        )
    shape = (*first[:axis], sum(sizes.values()), *first[axis + 1 :])
    on_gpu = any(entry.on_gpu for entry in filled.values())
    return Layout(shape, next(iter(filled.values())).dtype, axis, sizes, on_gpu)


def by_worker(values: dict[int, Any]) -> str:
    """Say which workers have which value."""
    groups = group_ranks(values, values.__getitem__)
    return ", ".join(f"{value} on {name_ranks(ranks)}" for value, ranks in groups.items())
