"""The rows that both displays share. Many workers are grouped, so that they fit on a screen."""

from collections.abc import Sequence
from itertools import groupby
from math import ceil
from statistics import fmean
from typing import NamedTuple

from pool._comm.meter import COMMUNICATION, COMPUTE, WAITING
from pool._ranks import format_ranks
from pool._timeline.lanes import Lane
from pool._timeline.units import duration, size

HEADERS = ("compute", "comm.", "waiting", "sent", "received")
GROUPED = "A row of several workers gives their mean."

_MOST_SINGLE = 32
_GROUPS = 16
_MOST_SINGLED_OUT = 8


class Row(NamedTuple):
    lanes: list[Lane]
    is_straggler: bool

    @property
    def label(self) -> str:
        return format_ranks(lane.worker for lane in self.lanes)

    @property
    def hosts(self) -> str:
        first, *others = dict.fromkeys(lane.host for lane in self.lanes)
        return f"{first} +{len(others)}" if others else first

    @property
    def remark(self) -> str:
        outcomes = sorted({lane.outcome for lane in self.lanes} - {"finished"})
        return ", ".join(["straggler"] * self.is_straggler + outcomes)

    @property
    def figures(self) -> list[str]:
        traces = [lane.trace for lane in self.lanes if lane.is_known]
        if not traces:
            return [""] * len(HEADERS)
        times = (fmean(t.totals[a] for t in traces) for a in (COMPUTE, COMMUNICATION, WAITING))
        sizes = fmean(t.sent for t in traces), fmean(t.received for t in traces)
        return [*map(duration, times), *map(size, sizes)]


def arrange(lanes: Sequence[Lane], stragglers: Sequence[Lane]) -> list[Row]:
    slow = {lane.worker for lane in stragglers}
    each = 1 if len(lanes) <= _MOST_SINGLE else ceil(len(lanes) / _GROUPS)
    odd = [lane for lane in lanes if lane.outcome not in ("finished", "stopped")]
    alone = {lane.worker for lane in [*stragglers[:_MOST_SINGLED_OUT], *odd[:_MOST_SINGLED_OUT]]}
    runs = groupby(
        enumerate(lanes),
        key=lambda pair: (pair[0] // each, pair[1].worker if pair[1].worker in alone else None),
    )
    groups = ([lane for _, lane in run] for _, run in runs)
    return [Row(group, all(lane.worker in slow for lane in group)) for group in groups]
