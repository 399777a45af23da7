"""Where one rank's time goes in one block, at a cost and a size that do not grow with its messages.

No event is kept. The meter adds up the seconds of each activity, and notes the sums at evenly
spaced moments. When it has too many notes, it drops every other one and doubles their spacing.
"""

from array import array
from itertools import chain
from time import perf_counter, process_time
from typing import NamedTuple

ACTIVITIES = LOADING, COMPUTE, COMMUNICATION, WAITING = range(4)

_MOST_MARKS = 256
_FIRST_STEP_SECONDS = 2**-10


class Trace(NamedTuple):
    """Where one rank's time went in a block.

    `began` is on the worker's own clock, which may have nothing to do with any other.
    """

    began: float
    totals: list[float]  # seconds, by activity
    step: float
    marks: bytes  # float32: the totals after 0, 1, 2, ... steps
    cpu: float
    sent: int
    received: int
    loaded: int
    unseen: str


class _Spell:
    """Counts a stretch of time as one activity.

    It is a context manager, written out because it is entered for every message.
    """

    __slots__ = ("_during", "_meter", "_then")

    def __init__(self, meter: "Meter", during: int, then: int) -> None:
        self._meter, self._during, self._then = meter, during, then

    def __enter__(self) -> None:
        self._meter.turn_to(self._during)

    def __exit__(self, *_: object) -> None:
        self._meter.turn_to(self._then)


class Meter:
    """Adds up one rank's time by activity.

    `communicating` surrounds each of the user's calls, and `waiting` belongs inside it.
    """

    def __init__(self) -> None:
        # Bytes: to other ranks, from them, and from the notebook.
        self.sent = self.received = self.loaded = 0
        # A library in use that communicates by itself, so that its waits look like compute.
        self.unseen = ""
        self.communicating = _Spell(self, COMMUNICATION, COMPUTE)
        self.waiting = _Spell(self, WAITING, COMMUNICATION)
        self._activity = LOADING
        self._totals = [0.0] * len(ACTIVITIES)
        self._marks = [list(self._totals)]
        self._step = _FIRST_STEP_SECONDS
        self._cpu = process_time()
        self._began = self._since = perf_counter()
        self._due = self._began + self._step

    def turn_to(self, activity: int) -> None:
        now = perf_counter()
        if now >= self._due:
            self._mark_until(now)
        self._totals[self._activity] += now - self._since
        self._since = now
        self._activity = activity

    def _mark_until(self, now: float) -> None:
        while now - self._began >= self._step * _MOST_MARKS:
            self._marks, self._step = self._marks[::2], self._step * 2
        while (due := self._began + len(self._marks) * self._step) <= now:
            mark = list(self._totals)
            mark[self._activity] += due - self._since
            self._marks.append(mark)
        self._due = due

    def trace(self) -> Trace:
        self.turn_to(self._activity)
        return Trace(
            began=self._began,
            totals=list(self._totals),
            step=self._step,
            marks=array("f", chain.from_iterable(self._marks)).tobytes(),
            cpu=process_time() - self._cpu,
            sent=self.sent,
            received=self.received,
            loaded=self.loaded,
            unseen=self.unseen,
        )
