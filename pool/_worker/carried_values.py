"""Pickling a worker's values for the next job, with a stand-in for each that cannot go."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pool._gpu.moving import is_gpu_array
from pool._serialization.left_behind import LeftBehind
from pool._serialization.pickling import Packer, unpack
from pool._serialization.recipes import reduce_memmap
from pool._spmd.current import current_rng
from pool._transport.mailbox import Payload

Tables = dict[str, dict[Any, Any]]


class _Packer(Packer):
    """Keeps what stands for something outside the values. `left` has stand-ins, by id."""

    def __init__(self, namespace: dict[str, Any], left: dict[int, str], *, is_trial: bool) -> None:
        super().__init__(namespace, keeps_nan=True)
        self._left, self._is_trial = left, is_trial

    def reduce(self, obj: Any) -> Any:
        if id(obj) in self._left:
            return LeftBehind, (self._left[id(obj)],)
        if obj is current_rng():
            return current_rng, ()
        if obj is current_rng().bit_generator:
            return getattr, (current_rng(), "bit_generator")
        if type(obj) is np.memmap:
            return reduce_memmap(obj)
        if self._is_trial and is_gpu_array(obj):  # the GPU may have no room for a second
            return np.empty, (obj.shape, obj.dtype)
        return super().reduce(obj)


def pack_tables(tables: Tables, namespace: dict[str, Any]) -> tuple[Payload, list[str]]:
    """Their pickle, which has been seen to load, and a sentence for each value that it lacks."""
    left: dict[int, str] = {}

    def problem_with(value: object) -> str:
        try:
            unpack(_Packer(namespace, left, is_trial=True).pack(value))
        except Exception as error:
            return f"{type(error).__name__}: {error}"
        return ""

    def leave_out(value: Any, name: str, seen: set[int]) -> None:
        if type(value) in (int, float, str) or id(value) in seen:
            return
        if not (problem := problem_with(value)):
            return
        seen.add(id(value))
        for inner_name, inner in _parts(value, name):
            leave_out(inner, inner_name, seen)
        if type(value) not in (dict, list, tuple, set):
            left[id(value)] = f"`{name}` could not go into the next job ({problem})"

    if problem_with(tables):
        for kind, table in tables.items():
            for key, value in table.items():
                leave_out(value, str(key[1] if kind == "slots" else key), set())
    return _Packer(namespace, left, is_trial=False).pack(tables), list(left.values())


def _parts(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if type(value) is dict:
        yield from ((f"a key of {name}", key) for key in value)
        yield from ((f"{name}[{key!r}]", inner) for key, inner in value.items())
    elif type(value) in (list, tuple, set):
        yield from ((f"{name}[{place}]", inner) for place, inner in enumerate(value))
