"""The steps of reading and writing a file, on the workers."""

import contextlib
import errno
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pool._arrays.entries import is_sparse
from pool._arrays.layout import Layout
from pool._arrays.worker import gpu, holding, sparse
from pool._arrays.worker.recutting import recut, whole
from pool._checkpoints.folder import require_lasting
from pool._common.errors import ConfigError, PoolError
from pool._gpu.moving import to_device
from pool._numerics.worker.formats import format_of
from pool._numerics.worker.formats.base import Indivisible, Source, Target
from pool._serialization import definitions
from pool._spmd.api import spmd

_SHARED = "Paths are the workers' own, and must lie in a folder that all of them share."


class Found(NamedTuple):
    """What a file holds. If it can only be read whole, rank 0 has the `values`."""

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    is_whole: bool = False
    is_sparse: bool = False
    values: Any = None


def _resolve(path: str) -> Path:
    return Path(path).expanduser().resolve()


@contextlib.contextmanager
def _explaining(doing: str) -> Iterator[None]:
    """Add the file and the worker to a library's error. The system's errors keep their type."""
    try:
        yield
    except (PoolError, MemoryError):
        raise
    except Exception as error:
        text = f"Worker {definitions.worker_rank} on {spmd.host} cannot {doing}"
        if isinstance(error, OSError) and (error.errno or 0) > 0:
            raise OSError(error.errno, f"{text}: {error.strerror}") from None
        raise PoolError(
            f"{text} ({type(error).__name__}: {error}). Check that the file is whole, of the "
            "format that its suffix says, and not open elsewhere."
        ) from None


def _require(path: Path) -> None:
    if not path.exists():
        where = f"worker {definitions.worker_rank} on {spmd.host}"
        raise FileNotFoundError(errno.ENOENT, f"There is no {path} for {where}. {_SHARED}")


# Reading


@contextlib.contextmanager
def _opened(given: str, path: Path, name: str | None) -> Iterator[Source | Indivisible]:
    _require(path)
    with _explaining(f"read {path}"), format_of(given).open(path, name) as source:
        yield source


def find(given: str, name: str | None) -> Found:
    """Collective: look at the array, and check that all ranks see the same."""
    path = spmd.broadcast(_resolve(given))
    found = values = None
    with _opened(given, path, name) as source:
        if isinstance(source, Source):
            found = Found(path, source.shape, source.dtype)
        elif spmd.rank == 0:
            values = source.load()
            found = Found(path, values.shape, values.dtype, True, is_sparse(values))
    first: Found = spmd.broadcast(found)
    if found not in (None, first):
        raise ConfigError(f"{path} on {spmd.host} differs from the first worker's. {_SHARED}")
    return first._replace(values=values)


def summary(found: Found) -> Found:
    return found._replace(values=None)


def read(given: str, name: str | None, found: Found, layout: Layout) -> Any:
    """Collective: this worker's piece."""
    region = layout.index(definitions.worker_rank)
    if found.is_whole:
        values = found.values if spmd.rank == 0 else np.empty((0,) * len(region), layout.dtype)
        piece = recut(values, whole(values.shape), region)
    else:
        with _opened(given, found.path, name) as source:
            assert isinstance(source, Source)
            piece = source.read(region)
    return to_device(piece) if layout.on_gpu and definitions.worker_rank in layout.keys else piece


def read_sparse(found: Found, layout: Layout) -> Any:
    """Collective, on all the pool's workers: this worker's rows."""
    shares = None
    if spmd.rank == 0:
        matrix = found.values.tocsr()
        shares = [matrix[layout.index(rank)[0]] for rank in range(spmd.size)]
    return sparse.keep(layout, spmd.scatter(shares))


# Writing


def plan(given: str, name: str | None, layout: Layout, token: str) -> Target:
    """Name the file and its draft, which is beside it so that renaming can replace it."""
    path, kind = _resolve(given), format_of(given).target
    assert kind is not None
    _require(path.parent)
    require_lasting(path)
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, f"{path} is read-only. Write to another file.")
    return kind(path, name, path.with_name(f".{path.name}.{token}.draft"), layout)


def fill(target: Target) -> None:
    """Collective: write the whole draft."""
    layout, doing = target.layout, f"write {target.path}, which is as it was"
    with gpu.computing("writing its piece"):
        piece = holding.own_piece(layout)
        with _explaining(doing):
            prepared = spmd.broadcast(target.prepare() if spmd.rank == 0 else None)
        # A network file system may remember that a name was missing until its folder is listed.
        if not target.path.parent.is_dir() or target.draft not in target.path.parent.iterdir():
            raise ConfigError(f"{spmd.host} has no share in {target.path.parent}. {_SHARED}")
        with _explaining(doing):
            target.fill(prepared, piece, layout.index(definitions.worker_rank))


def commit(target: Target) -> None:
    with _explaining(f"replace {target.path}"):
        target.commit()


def discard(target: Target) -> None:
    if target.draft.is_dir():
        shutil.rmtree(target.draft, ignore_errors=True)
    else:
        target.draft.unlink(missing_ok=True)
