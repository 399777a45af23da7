"""Profiling the user's code for `--prun`."""

import cProfile
import os
import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from types import CodeType
from typing import Any, TypeVar

from pool._common.frames import CELL_PREFIX, LOOP_PREFIX
from pool._protocol.debug import PROFILE, Timing
from pool._worker import state

T = TypeVar("T")
_PACKAGE = f"{Path(__file__).parents[2]}{os.sep}"
_SPMD = os.path.join(_PACKAGE, "_spmd", "api.py")


def profiled(work: Callable[[], T]) -> T:
    """Run `work`. If the notebook has asked for a profile, send one, however the work ends."""
    if not state.worker.notebook.context.debugging.profiles:
        return work()
    profile = cProfile.Profile()
    try:
        return profile.runcall(work)
    finally:
        state.worker.output.announce(PROFILE, _timings(profile.getstats()))


def _file(code: CodeType | str) -> str:
    return "" if isinstance(code, str) else code.co_filename


def _timings(entries: list[Any]) -> list[Timing]:
    """The functions that the cell reaches. A call of `spmd` counts as one, without its insides."""
    by_code = {entry.code: entry for entry in entries}
    cells = [code for code in by_code if _file(code).startswith((CELL_PREFIX, LOOP_PREFIX))]
    # The pool calls some of the same functions, so only the calls from these count.
    calls: dict[Any, list[Any]] = defaultdict(list)
    reached, seen = list(cells), set(cells)
    for code in reached:
        for call in by_code[code].calls or ():
            is_pools = _file(call.code).startswith(_PACKAGE)
            if call.code in by_code and (not is_pools or _file(call.code) == _SPMD):
                calls[call.code].append(call)
                if not is_pools and call.code not in seen:
                    seen.add(call.code)
                    reached.append(call.code)
    calls |= {code: [by_code[code]] for code in cells}
    timings = []
    for code, own in calls.items():
        # In a recursion, the calls overlap.
        total = min(sum(call.totaltime for call in own), by_code[code].totaltime)
        seconds = total if _file(code) == _SPMD else sum(call.inlinetime for call in own)
        timings.append(Timing(*_name(code), sum(call.callcount for call in own), seconds, total))
    return timings


def _name(code: CodeType | str) -> tuple[str, int, str]:
    if isinstance(code, str):
        code = re.sub(r"<method '(\w+)' of '(.*)' objects>", r"\2.\1", code)
        return "", 0, re.sub(r"<built-in method (?:builtins\.)?(\S+).*>", r"\1", code)
    if code.co_filename == _SPMD:
        return "", 0, f"spmd.{code.co_name}"
    if code.co_name == "<module>":  # a cell's body and its last expression are one
        return code.co_filename, 0, code.co_name
    return code.co_filename, code.co_firstlineno, code.co_qualname.rpartition("<locals>.")[2]
