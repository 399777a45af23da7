"""Writing and reading a checkpoint together: all the ranks succeed, or all raise the same error."""

import contextlib
import functools
import operator
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from pool._checkpoints.folder import Folder, Manifest
from pool._checkpoints.parts import read_part, write_part
from pool._checkpoints.values import pack_for_checkpoint
from pool._common.errors import ConfigError, PoolError, TransferError
from pool._common.ranks import plural
from pool._config.values import read_duration
from pool._serialization.pickling import unpack
from pool._spmd import collectives
from pool._spmd.communicator import Communicator
from pool._spmd.current import current_rng, process, time_left

T = TypeVar("T")
# The last checkpoint of a job is written this long before its end: a share of it, within bounds.
_MARGIN_SHARE, _LEAST_MARGIN, _MOST_MARGIN = 0.05, 15, 600
_RENEWAL_MARGIN = 1  # a renewal has left its own


def together(comm: Communicator, step: Callable[[], T]) -> T:
    """Run a step on each rank. If it raises a PoolError on one, it raises on all."""
    result: Any = None
    try:
        result, failure = step(), None
    except PoolError as error:
        failure = type(error), str(error)
    if failure := collectives.reduce(comm, lambda a, b: a or b, failure, None):
        raise failure[0](failure[1])
    return result  # type: ignore[no-any-return]


def _on_first(comm: Communicator, step: Callable[[], T]) -> T:
    result: T = collectives.broadcast(comm, together(comm, lambda: comm.rank or step()), 0)
    return result


def _require_one_folder(comm: Communicator, folder: Folder) -> None:
    if len(paths := set(collectives.gather(comm, str(folder.path), None))) > 1:
        raise ConfigError(
            f"All ranks must name the same folder, but they name {' and '.join(sorted(paths)[:2])}"
            ". Each rank's own values are kept apart within it."
        )


def _fill_new_parts(comm: Communicator, folder: Folder, fill: Callable[[str], T]) -> tuple[str, T]:
    """Make a subfolder, and call `fill` with its name on each rank. A failure removes it."""
    _require_one_folder(comm, folder)
    parts = _on_first(comm, folder.begin)

    def step() -> T:
        folder.require_shared(parts, process.host)
        return fill(parts)

    try:
        return parts, together(comm, step)
    except PoolError:
        _on_first(comm, lambda: folder.abandon(parts))
        raise


def write_own(folder: Folder, parts: str, own: dict[str, Any]) -> tuple[set[str], bool]:
    """Write values by their parts' names. Returns their classes' names, and if they hold code."""
    classes, has_code = set[str](), False
    for name, value in own.items():
        payload, packer = pack_for_checkpoint(value, parts)
        classes |= packer.classes - {""}
        has_code |= packer.has_code
        with folder.writing():
            write_part(folder.path / parts / name, payload)
    return classes, has_code


def write(comm: Communicator, folder: Folder, own: dict[str, Any], facts: dict[str, Any]) -> None:
    """Replace the folder's checkpoint. `own` has this rank's values, by their parts' names."""
    parts, (classes, has_code) = _fill_new_parts(comm, folder, lambda p: write_own(folder, p, own))
    facts = facts | {"classes": sorted(collectives.reduce(comm, operator.or_, classes, None))}
    has_code = collectives.reduce(comm, operator.or_, has_code, None)
    _on_first(comm, lambda: folder.commit(parts, facts, has_code=has_code))


def load(path: Path) -> Any:
    """The value in one part."""
    payload = read_part(path)
    try:
        return unpack(payload)
    except Exception as error:
        raise TransferError(
            f"{path} cannot be loaded on {process.host} ({type(error).__name__}: {error}). It "
            "needs the modules that were there when it was saved."
        ) from None


def restore(comm: Communicator, path: str | os.PathLike[str]) -> Any:
    if comm is process.block:
        process.on_restore()
    folder = Folder(path, "block")
    _require_one_folder(comm, folder)
    found: Manifest | None = _on_first(comm, folder.read_to_load)
    if (manifest := found) is None:
        return None
    if (size := manifest.facts["size"]) != comm.size:
        raise ConfigError(
            f"The checkpoint in {folder.path} is of a block of {plural(size, 'worker')}, and this "
            f"one has {comm.size}. Run it on {size}, or use another folder to start afresh."
        )
    part = together(comm, lambda: load(folder.path / manifest.parts / f"rank-{comm.rank}"))
    current_rng().bit_generator.state = part["rng"]
    if comm.rank == 0:
        print(f"Resumed from the checkpoint of {manifest.when} in {folder.path}.")
    return part["value"]


@dataclass
class _Pace:
    """When one block has checkpointed to one folder."""

    margin: float
    written_at: float = field(default_factory=time.monotonic)
    called_at: float = field(default_factory=time.monotonic)
    write_seconds: float = 0
    has_written_last: bool = False


_paces: WeakKeyDictionary[Communicator, dict[str, _Pace]] = WeakKeyDictionary()


@functools.lru_cache(maxsize=16)
def _read_interval(every: Any) -> float:
    with contextlib.suppress(TypeError):
        if every >= 0:
            return float(every)
    try:
        return read_duration(every)
    except ValueError as error:
        raise ConfigError(f"every={every!r} {error}") from None


def checkpoint(comm: Communicator, path: str | os.PathLike[str], value: object, every: Any) -> bool:
    interval, left = _read_interval(every), time_left()
    paces = _paces.setdefault(comm, {})
    if is_first := (key := os.fspath(path)) not in paces:
        paces[key] = _Pace(min(max(_MARGIN_SHARE * (left or 0), _LEAST_MARGIN), _MOST_MARGIN))
    pace, now = paces[key], time.monotonic()
    margin = _RENEWAL_MARGIN if process.is_renewed else pace.margin
    margin += 2 * (now - pace.called_at + pace.write_seconds)
    is_last = left is not None and left < margin and not pace.has_written_last
    is_due = is_last or now - pace.written_at >= interval
    # One number for both, which costs no more to agree on than a barrier.
    is_due, is_last = divmod(collectives.reduce(comm, max, 2 * is_due + is_last, None), 2)
    if is_due:
        part = {"value": value, "rng": current_rng().bit_generator.state}
        write(comm, Folder(path, "block"), {f"rank-{comm.rank}": part}, {"size": comm.size})
        pace.written_at = time.monotonic()
        pace.write_seconds = pace.written_at - now
        pace.has_written_last |= is_last
    elif is_first:
        _rehearse(comm, Folder(path, "block"), value)
    pace.called_at = time.monotonic()
    return bool(is_due)


def _rehearse(comm: Communicator, folder: Folder, value: object) -> None:
    """Raise now what the first write would raise, perhaps hours later."""
    parts, _ = _fill_new_parts(comm, folder, functools.partial(pack_for_checkpoint, value))
    _on_first(comm, lambda: folder.abandon(parts))
