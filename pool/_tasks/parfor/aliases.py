"""Dependences that the loop's text does not show: through functions, and through shared data."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from pool._common.errors import ConfigError
from pool._gpu.moving import cupy, is_array, is_gpu_array
from pool._tasks.mutation import ATOMS
from pool._tasks.packing import Namespace, TaskPacker


def _refuse(text: str) -> ConfigError:
    return ConfigError(f"This loop cannot run in parallel. {text}")


def refuse_hidden_reads(packer: TaskPacker, own: set[str], outputs: set[str], body: str) -> None:
    """Refuse a loop whose functions read a variable that it assigns or changes.

    `body` is the file name of the loop's own code.
    """
    for code, reads in packer.readers.items():
        if code.co_filename == body:
            continue
        for name in sorted(reads & own):
            raise _refuse(
                f"`{code.co_name}` reads the notebook's `{name}`, and would not see the one that "
                f"the loop assigns. Pass `{name}` to it as an argument."
            )
        for name in sorted(reads & outputs):
            raise _refuse(
                f"`{code.co_name}` uses `{name}`, which the loop changes, so an iteration may "
                f"depend on another. Pass it only the part of `{name}` that it needs."
            )


def hidden_reads(packer: TaskPacker, body: str) -> set[str]:
    """Find the variables that the loop reads through the functions that it calls."""
    return {n for code, reads in packer.readers.items() if code.co_filename != body for n in reads}


def overlap(first: Any, second: Any) -> bool:
    """Whether two values may share data."""
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        try:
            return bool(np.shares_memory(first, second, 10_000))  # type: ignore[arg-type]
        except np.exceptions.TooHardError:
            return True
    if is_gpu_array(first) and is_gpu_array(second):
        return bool(cupy().may_share_memory(first, second))
    return first is second and type(first) not in ATOMS and not isinstance(first, tuple | frozenset)


def is_also_read(name: str, namespace: Namespace, sliced: Iterable[str], packer: TaskPacker) -> str:
    """Under what other name the loop reads the data of `name`, if it does."""
    value = namespace[name]
    for other in sorted({*sliced, *packer.reads} & namespace.keys() - {name}):
        if overlap(value, namespace[other]):
            return f"`{other}`"
    if is_array(value):
        is_inside = any(overlap(value, array) for array in packer.arrays)
    else:
        is_inside = overlap(value, value) and packer.has_packed(value)
    return "something else that the loop reads" if is_inside else ""


def is_frame_also_read(
    name: str, namespace: Namespace, sliced: Iterable[str], packer: TaskPacker
) -> str:
    """As `is_also_read`, for a frame that travels under its own name too."""
    others = TaskPacker(namespace)
    others.pack([namespace[other] for other in packer.reads & namespace.keys() - {name}])
    return is_also_read(name, namespace, {*sliced, *packer.reads}, others)


def shared_data_error(name: str, other: str) -> ConfigError:
    """Make the refusal for an output that shares its data with something else."""
    return _refuse(
        f"It changes `{name}`, which shares its data with {other}, so an iteration may depend on "
        f"another. Make `{name}` a copy first: `{name} = {name}.copy()`."
    )
