"""Asking workers where they are."""

import time
from typing import Any

from pool._node.cell_text import with_text
from pool._node.deaths import read_stack
from pool._node.worker_process import WorkerProcess


def read_stacks(children: list[WorkerProcess]) -> dict[int, Any]:
    """The frames of each, by rank. None for one that does not answer."""
    asked = [child for child in children if child.is_ready and child.stopped_at is None]
    for child in asked:
        child.ask_for_stack()
    dumps: list[str] = []
    for _ in range(50):
        time.sleep(0.03)
        dumps, before = [child.dump() for child in asked], dumps
        if all(dumps) and dumps == before:
            break
    stacks: dict[int, Any] = {child.rank: None for child in children}
    answered = ((child, dump) for child, dump in zip(asked, dumps, strict=True) if dump)
    return stacks | {c.rank: with_text(read_stack(dump), c.blocks) for c, dump in answered}
