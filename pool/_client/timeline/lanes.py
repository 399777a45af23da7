"""Putting the workers' traces on one time axis, without trusting any two clocks to agree.

A worker measures only durations. Its trace must lie after the notebook's request and before the
answer's arrival, and is placed between those bounds. Workers of one host usually share a clock,
which places them exactly among themselves; that is used only if it fits the bounds of them all.
"""

import time
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pool._client.blocks.execution import History
from pool._spmd.meter import ACTIVITIES, WAITING, Trace

_NO_TRACE = Trace(0, [0.0] * len(ACTIVITIES), 1, b"", 0, 0, 0, 0, "")
# An answer is sent as soon as a trace ends, while a request may wait for a busy worker.
_LONGEST_WAY_BACK_SECONDS = 0.02


@dataclass(frozen=True)
class Lane:
    """One worker's time in a block, placed on the common axis."""

    worker: int
    host: str
    outcome: str  # finished, failed, stopped, lost or running
    start: float = 0.0
    trace: Trace = _NO_TRACE

    @property
    def is_known(self) -> bool:
        return bool(self.trace.marks)

    @property
    def seconds(self) -> float:
        return sum(self.trace.totals)

    @property
    def work(self) -> float:
        return self.seconds - self.trace.totals[WAITING]

    def shares(self, seconds: float, columns: int) -> NDArray[np.float64]:
        """For each activity, how much of each of `columns` slices of `seconds` it took."""
        marks = np.frombuffer(self.trace.marks, np.float32).reshape(-1, len(ACTIVITIES))
        moments = np.append(np.arange(len(marks)) * self.trace.step, self.seconds)
        edges = np.linspace(0, seconds, columns + 1) - self.start
        sums = [np.interp(edges, moments, own) for own in np.vstack([marks, self.trace.totals]).T]
        return np.clip(np.diff(sums) * columns / seconds, 0, 1)


def lay_out(history: History, gone: Collection[int]) -> tuple[float, list[Lane]]:
    """The block's length in seconds, and a lane for each worker."""
    answers, asked = dict(history.answers), dict(history.asked)
    origin = min(asked.values())
    # The least and the most that can be added to a worker's clock to get the block's.
    bounds: dict[str, dict[int, tuple[float, float]]] = defaultdict(dict)
    for rank, (heard, _, trace) in answers.items():
        zero = origin + trace.began
        bounds[history.hosts[rank]][rank] = asked[rank] - zero, heard - zero - sum(trace.totals)
    starts = {}
    for on_host in bounds.values():
        lows, highs = zip(*on_host.values(), strict=True)
        shared = max(lows), min(highs)
        for rank, own in on_host.items():
            low, high = shared if shared[0] <= shared[1] else own
            offset = high - min((high - low) / 2, _LONGEST_WAY_BACK_SECONDS)
            starts[rank] = max(0.0, answers[rank].trace.began + offset)
    lanes = [
        Lane(rank, host, answers[rank].outcome, starts[rank], answers[rank].trace)
        if rank in answers
        else Lane(rank, host, "lost" if rank in gone else "running")
        for rank, host in history.hosts.items()
    ]
    ends = [lane.start + lane.seconds for lane in lanes]
    if len(answers) < len(lanes):
        ends.append((history.ended or time.perf_counter()) - origin)
    return max(ends), lanes
