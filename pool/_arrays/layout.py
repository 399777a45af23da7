"""Where the pieces of a distributed array lie."""

import operator
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from pool._common.errors import ConfigError
from pool._common.ranks import name_ranks, plural

PieceKey = tuple[Any, ...]


def _new_name() -> str:
    return f"distributed-{secrets.token_hex(16)}"


@dataclass(frozen=True)
class Layout:
    """How an array is cut.

    `sizes` has each piece's length along `axis`, by its worker's rank, in rank order.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    axis: int
    sizes: Mapping[int, int]
    on_gpu: bool
    name: str = field(default_factory=_new_name)

    @property
    def keys(self) -> dict[int, PieceKey]:
        """The keys of the pieces that are not empty.

        Dask gets no empty chunks, on which many of its operations fail.
        """
        ranks = [rank for rank, size in self.sizes.items() if size] or [min(self.sizes)]
        before, after = (0,) * self.axis, (0,) * (len(self.shape) - self.axis - 1)
        return {rank: (self.name, *before, place, *after) for place, rank in enumerate(ranks)}

    @property
    def chunks(self) -> tuple[tuple[int, ...], ...]:
        along = tuple(self.sizes[rank] for rank in self.keys)
        return tuple(along if a == self.axis else (n,) for a, n in enumerate(self.shape))

    def index(self, rank: int) -> tuple[slice, ...]:
        start = sum(size for other, size in self.sizes.items() if other < rank)
        own = slice(start, start + self.sizes.get(rank, 0))
        return tuple(own if a == self.axis else slice(0, n) for a, n in enumerate(self.shape))

    def piece_shape(self, rank: int) -> tuple[int, ...]:
        return tuple(span.stop - span.start for span in self.index(rank))

    def renamed(self) -> "Layout":
        return replace(self, name=_new_name())


def spans(lengths: Iterable[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(lengths, initial=0))]


def check_axis(axis: Any, ndim: int) -> int:
    if ndim == 0:
        raise ConfigError(
            "A single value has no axis to split. Just use its name in a cell: it is sent for you."
        )
    if not hasattr(axis, "__index__") or not -ndim <= operator.index(axis) < ndim:
        raise ConfigError(
            f"axis={axis!r} does not fit an array of {plural(ndim, 'dimension')}. "
            f"Give a whole number from {-ndim} to {ndim - 1}."
        )
    return operator.index(axis) % ndim


def check_shape(shape: Any) -> tuple[int, ...]:
    if (lengths := _whole_numbers(shape if isinstance(shape, Iterable) else [shape])) is None:
        raise ConfigError(f"{shape!r} is not a shape. Give whole numbers, as in (1000, 20).")
    return tuple(lengths)


def split(length: int, ranks: list[int], sizes: Any = None) -> dict[int, int]:
    """Cut an array's shape into pieces. Without `sizes`, as `numpy.array_split` does."""
    if sizes is None:
        each, extra = divmod(length, len(ranks))
        return {rank: each + (place < extra) for place, rank in enumerate(ranks)}
    lengths = _whole_numbers(sizes)
    if lengths is None or len(lengths) != len(ranks) or sum(lengths) != length:
        raise ConfigError(
            f"sizes={sizes!r} does not fit. Give {plural(len(ranks), 'whole number')}, for "
            f"{name_ranks(ranks)}, that add up to {length}, the length of the axis."
        )
    return dict(zip(ranks, lengths, strict=True))


def _whole_numbers(values: Any) -> list[int] | None:
    try:
        numbers = [operator.index(value) for value in values]
    except TypeError:
        return None
    return numbers if min(numbers, default=0) >= 0 else None
