"""Noticing a loop that depends on the order of a set, which a worker's copy does not keep."""

import dis
import functools
import itertools
import numbers
import sys
import types
from typing import Any

from pool._common.errors import warn
from pool._tasks.packing import TaskPacker

_ITERATING = ("GET_ITER", "LIST_EXTEND", "UNPACK_SEQUENCE", "UNPACK_EX", "CALL_FUNCTION_EX")
_KEEP_ORDER = {"list", "tuple", "enumerate", "zip", "iter", "map", "filter", "join", "fromkeys"}


@functools.lru_cache(maxsize=512)
def _iterated(code: types.CodeType) -> frozenset[str]:
    """The globals that the code goes through in their order."""
    steps = [s for s in dis.get_instructions(code) if s.opname not in ("PUSH_NULL", "EXTENDED_ARG")]
    names = {
        step.argval
        for before, step, after in zip(steps, steps[1:], steps[2:], strict=False)
        if step.opname == "LOAD_GLOBAL"
        and (after.opname in _ITERATING or str(before.argval) in _KEEP_ORDER)
    }
    inner = (_iterated(c) for c in code.co_consts if isinstance(c, types.CodeType))
    return frozenset(names.union(*inner))


def warn_of_set_order(packer: TaskPacker, where: str) -> None:
    for name in sorted(frozenset().union(*map(_iterated, packer.readers))):
        value: Any = packer.namespace.get(name)
        if type(value) in (set, frozenset) and len(value) > 1 and _may_be_reordered(value):
            warn(
                f"The loop goes through the set `{name}`, whose order on the workers is not the "
                f"notebook's. If the order matters, use `{name} = sorted({name})` first.",
                where,
            )


def _may_be_reordered(members: set[object]) -> bool:
    # Workers hash strings as a process with PYTHONHASHSEED=0 does.
    alike = numbers.Number if sys.flags.hash_randomization else (numbers.Number, str, bytes)
    if not all(isinstance(member, alike) for member in itertools.islice(members, 100)):
        return True
    return list(set(list(members))) != list(members)  # noqa: C414 (a copy is filled in this order)
