"""Reading and writing the workers' files. The notebook touches neither them nor the values."""

import contextlib
import os
import secrets
from functools import partial
from typing import Any

from pool._arrays.client.arrays import Arrays
from pool._arrays.client.sparse import SparseMatrix
from pool._arrays.entries import is_sparse
from pool._common.errors import ConfigError, PoolError
from pool._numerics.worker import files
from pool._numerics.worker.formats import format_of


def _check(path: Any, name: Any, usage: str) -> str:
    if not isinstance(path, str | os.PathLike) or not isinstance(name, str | None):
        raise TypeError(f"This takes a path, and perhaps a name inside the file, as in {usage}.")
    format_of(given := os.fspath(path))
    return str(given)


def read(arrays: Arrays, path: Any, name: str | None, axis: int, device: str) -> Any:
    given = _check(path, name, 'p.read("x.h5", "X")')
    entries: Any = arrays.leave(partial(files.find, given, name))  # a `Found` on each worker
    [found] = arrays.ask(partial(files.summary, entries), entries.ranks[:1])
    if found.is_sparse:
        layout = arrays.plan_sparse(found.shape, found.dtype, axis, device)
        return arrays.keep_sparse(layout, partial(files.read_sparse, entries, layout))
    if not found.shape:
        raise ConfigError(
            f"{name or given!r} is a single value, with no axis to split. Read it in a %%spmd "
            "cell, with the format's own library."
        )
    layout = arrays.plan(found.shape, found.dtype, axis, device)
    call = partial(files.read, given, name, entries, layout)
    return arrays.produce(layout, "reading its piece", call, entries.ranks)


def write(arrays: Arrays, array: Any, path: Any, name: str | None) -> None:
    given = _check(path, name, 'p.write(x, "y.h5", "Y")')
    if format_of(given).target is None:
        raise ConfigError(".mat files are only read. Write a .h5 file, for MATLAB's h5read.")
    if is_sparse(array) or isinstance(array, SparseMatrix):
        raise TypeError("Only dense arrays are written. Use scipy.sparse.save_npz of p.gather(S).")
    array, layout = arrays.in_pieces(array)
    ranks = list(layout.sizes)
    [target] = arrays.ask(partial(files.plan, given, name, layout, secrets.token_hex(4)), ranks[:1])
    try:
        arrays.ask(partial(files.fill, target), ranks)
        arrays.ask(partial(files.commit, target), ranks[:1])
    except BaseException:
        for rank in ranks[:2]:  # the first may be the one that was lost
            with contextlib.suppress(PoolError, OSError):
                arrays.ask(partial(files.discard, target), [rank])
        raise
