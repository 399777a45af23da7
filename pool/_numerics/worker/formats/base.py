"""What a format provides, and the steps that several formats share."""

import contextlib
import importlib
import os
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pool._arrays.layout import Layout
from pool._arrays.worker.recutting import Region, shape_of, slab_width, slabs, within
from pool._common.errors import ConfigError, PoolError

_MOST_NAMES = 20


@dataclass
class Source:
    """An array in an open file."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[Region], Any]  # gives a new array, in this machine's byte order


@dataclass
class Indivisible:
    """An array or sparse matrix that can only be read whole."""

    load: Callable[[], Any]


Opener = Callable[[Path, str | None], contextlib.AbstractContextManager[Source | Indivisible]]


@dataclass
class Target:
    """An array on its way to a file. All is written to `draft`, which then takes its place."""

    path: Path
    name: str | None
    draft: Path
    layout: Layout

    def prepare(self) -> Any:
        """On one worker: make the draft, or refuse. `fill` gets what this returns."""
        raise NotImplementedError

    def fill(self, prepared: Any, piece: Any, region: Region) -> None:
        """On all the workers together: write the values."""
        raise NotImplementedError

    def commit(self) -> None:
        """On one worker: put the draft in its place."""
        if self.path.exists():
            shutil.copymode(self.path, self.draft)
        os.replace(self.draft, self.path)

    def require_name(self) -> str:
        if not (name := (self.name or "").strip("/")):
            raise ConfigError(
                f"A {self.path.suffix} file holds arrays by name. Give one, as in "
                f'p.write(x, "{self.path.name}", "X").'
            )
        return name

    def refuse_group(self) -> ConfigError:
        where = f"{self.name!r} in {self.path}" if self.name else str(self.path)
        return ConfigError(
            f"{where} is a group, and all that it holds would be lost. Give the name of an array."
        )

    def refuse_dtype(self) -> ConfigError:
        return ConfigError(
            f"{self.layout.dtype} values cannot be written to a {self.path.suffix} file. Convert "
            "them with astype(...), or write a .npy file."
        )


def need(module: str, suffix: str) -> Any:
    """Import a format's library, or say what to install."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise PoolError(
            f"{suffix} files need {module} in the workers' Python ({error}). Install it there: "
            f"pip install {module}"
        ) from None


def choose(path: Path, name: str | None, names: Iterable[str]) -> str:
    """The name of the array to read. A file with only one needs none."""
    listed = sorted(names)
    if name is None and len(listed) == 1:
        return listed[0]
    if name is not None and name.strip("/") in listed:
        return name.strip("/")
    shown = ", ".join(map(repr, listed[:_MOST_NAMES])) + ", ..." * (len(listed) > _MOST_NAMES)
    problem = "Name the array to read from" if name is None else f"There is no array {name!r} in"
    raise ConfigError(f"{problem} {path}. It has {shown or 'none'}.")


def by_slabs(
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    chunks: tuple[int, ...] | None,
    get: Callable[[Region], Any],
) -> Source:
    """A source that asks `get` for a few megabytes at a time, and for each chunk only once."""
    dtype = dtype.newbyteorder("=")

    def read(region: Region) -> Any:
        piece, grain = np.empty(shape_of(region), dtype), chunks or (1,) * len(shape)
        axis = next((a for a, n in enumerate(piece.shape) if n >= 4 * grain[a]), 0)
        width = max(1, slab_width(piece.shape, axis, dtype.itemsize) // grain[axis]) * grain[axis]
        for slab in slabs(region, axis, width) if piece.size else ():
            piece[within(slab, region)] = get(slab)
        return piece

    return Source(shape, dtype, read)


def transposed(source: Source) -> Source:
    """The array that a file in Fortran's order stands for."""
    return Source(source.shape[::-1], source.dtype, lambda region: source.read(region[::-1]).T)
