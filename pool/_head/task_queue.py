"""The order in which waiting tasks go to workers. It knows only ids and workers' identities."""

import itertools
from collections import OrderedDict

# The workers that may run a task. None means any.
Eligible = frozenset[str] | None


class TaskQueue:
    """First come, first served, among the tasks that a worker may run."""

    def __init__(self) -> None:
        # Each task's place in the whole queue, by its id. No line is ever empty.
        self._lines: dict[Eligible, OrderedDict[int, int]] = {}
        self._places = itertools.count(1)

    def __bool__(self) -> bool:
        return bool(self._lines)

    def add(self, task: int, eligible: Eligible = None, *, first: bool = False) -> None:
        if (line := self._lines.get(eligible)) is None:
            line = self._lines[eligible] = OrderedDict()
        line[task] = -next(self._places) if first else next(self._places)
        line.move_to_end(task, last=not first)

    def remove(self, task: int) -> bool:
        """Whether it was there."""
        for eligible, line in self._lines.items():
            if line.pop(task, None) is not None:
                if not line:
                    del self._lines[eligible]
                return True
        return False

    def take(self, worker: str) -> int | None:
        """Remove and return the next task for that worker."""
        fronts = [
            next(iter(line.items()))[::-1]
            for eligible, line in self._lines.items()
            if eligible is None or worker in eligible
        ]
        if not fronts:
            return None
        task = min(fronts)[1]
        self.remove(task)
        return task
