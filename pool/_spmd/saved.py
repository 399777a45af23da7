"""A worker's share of `%pool save` and `%pool restore`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from pool._checkpoints.folder import Folder, Manifest
from pool._common.errors import ConfigError, PoolError
from pool._gpu.moving import to_host
from pool._serialization import definitions, pickling
from pool._spmd import checkpoints
from pool._spmd.current import current_communicator, process

Slots = dict[int, tuple[int, str]]  # by rank


def attempt(step: Callable[[], Any]) -> Any:
    """The step's result, or its PoolError, for the client to raise as its own."""
    try:
        return step()
    except PoolError as error:
        return error


def save(path: str, values: dict[str, Slots], arrays: list[Slots], facts: dict[str, Any]) -> str:
    """Returns the folder's full path."""
    folder = Folder(path, "pool")
    checkpoints.write(current_communicator(), folder, _own_parts(values, arrays, facts), facts)
    return str(folder.path)


def _own_parts(
    values: dict[str, Slots], arrays: list[Slots], facts: dict[str, Any]
) -> dict[str, Any]:
    rank, slots = definitions.worker_rank, definitions.worker_slots
    defined = [name for name, own in facts["definitions"].items() if rank in own["ranks"]]
    parts = {
        f"rank-{rank}": {
            "values": {name: slots[own[rank]] for name, own in values.items() if rank in own},
            "definitions": {name: definitions.own_definition(name) for name in defined},
        }
    }
    for number, own in enumerate(arrays):
        if rank in own:
            parts[f"array-{number}-{sorted(own).index(rank)}"] = to_host(slots[own[rank]])
    return parts


def save_step(step: str, path: str, parts: str, *arguments: Any) -> tuple[str, Any]:
    """One step of a save that an owner of another release leads: its error's text, or its result.

    Every later release may call this, so its steps and their arguments never change.
    """
    folder = Folder(path, "pool")
    try:
        match step, arguments:
            case "begin", ():
                return "", (str(folder.path), folder.begin())
            case "write", (values, arrays, facts):
                folder.require_shared(parts, process.host)
                return "", checkpoints.write_own(folder, parts, _own_parts(values, arrays, facts))
            case "commit", (facts, has_code):
                folder.commit(parts, facts, has_code=has_code)
            case "abandon", ():
                folder.abandon(parts)
    except PoolError as error:
        return str(error), None
    return "", None


def find(path: str) -> tuple[str, Manifest]:
    """The full path of the folder with the parts, and what they hold."""
    folder = Folder(path, "pool")
    if (manifest := folder.read_to_load()) is None:
        raise ConfigError(f"The workers see no checkpoint in {folder.path}. Check the path.")
    return str(folder.path / manifest.parts), manifest


def load_own(parts: str) -> Any:
    return checkpoints.load(Path(parts, f"rank-{definitions.worker_rank}"))


def error_in(value: object) -> PoolError | None:
    return value if isinstance(value, PoolError) else None


def value_named(loaded: Any, name: str) -> Any:
    return loaded["values"][name]


def load_piece(parts: str, number: int, facts: dict[str, Any]) -> Any:
    """This worker's piece of an array. On a pool of another size, it is cut evenly again."""
    comm, axis = current_communicator(), facts["axis"]
    old = np.cumsum([0, *facts["sizes"]])
    each, rest = divmod(int(old[-1]), comm.size)
    new = np.cumsum([0, *(each + (rank < rest) for rank in range(comm.size))])
    start, stop = (old if len(old) == len(new) else new)[comm.rank : comm.rank + 2]
    places = [p for p in range(len(old) - 1) if max(start, old[p]) < min(stop, old[p + 1])]
    pieces = []
    for place in places or [0]:  # which gives an empty piece its shape and type
        wanted = slice(max(start - old[place], 0), stop - old[place]) if places else slice(0)
        saved = checkpoints.load(Path(parts, f"array-{number}-{place}"))
        pieces.append(saved[(*[slice(None)] * axis, wanted)])
    is_whole = len(pieces) == 1 and pieces[0].shape == saved.shape
    piece = saved if is_whole else np.concatenate(pieces, axis)
    return pickling.to_gpu(piece) if facts["on_gpu"] and pickling.to_gpu else piece
