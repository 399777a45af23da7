"""The timeline's rows, and the timeline as text.

Times and sizes have about three digits, so that a column of them can be compared at a glance.
"""

from collections.abc import Sequence
from itertools import groupby
from math import ceil
from statistics import fmean
from typing import NamedTuple

import numpy as np
from humanfriendly import format_size
from tabulate import tabulate

from pool._client.timeline.lanes import Lane
from pool._common.ranks import format_ranks
from pool._spmd.meter import COMMUNICATION, COMPUTE, WAITING


def duration(seconds: float) -> str:
    """Write seconds in a unit that suits them."""
    if seconds < 0.00005:
        return "0"
    if seconds < 0.9995:
        return f"{seconds * 1000:.{int(seconds < 0.00995)}f} ms"
    for unit, length in (("s", 1), ("min", 60)):
        if seconds < length * 300:
            return f"{seconds / length:#.3g}".rstrip(".") + f" {unit}"
    return f"{seconds / 3600:.1f} h"


def size(count: float) -> str:
    """Write bytes in a unit that suits them."""
    rounded = int(float(f"{count:.3g}"))
    if rounded < 1000:
        return f"{rounded} B" if rounded else "0"
    return str(format_size(rounded))


HEADERS = ("compute", "comm.", "waiting", "sent", "received")
GROUPED = "A row of several workers gives their mean."

_MOST_SINGLE = 32
_GROUPS = 16
_MOST_SINGLED_OUT = 8


class TimelineRow(NamedTuple):
    """One row, of a single worker or of several neighbours."""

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


def arrange(lanes: Sequence[Lane], stragglers: Sequence[Lane]) -> list[TimelineRow]:
    """Group many lanes into few rows. Stragglers and failures get rows of their own."""
    slow = {lane.worker for lane in stragglers}
    each = 1 if len(lanes) <= _MOST_SINGLE else ceil(len(lanes) / _GROUPS)
    odd = [lane for lane in lanes if lane.outcome not in ("finished", "stopped")]
    alone = {lane.worker for lane in [*stragglers[:_MOST_SINGLED_OUT], *odd[:_MOST_SINGLED_OUT]]}
    runs = groupby(
        enumerate(lanes),
        key=lambda pair: (pair[0] // each, pair[1].worker if pair[1].worker in alone else None),
    )
    groups = ([lane for _, lane in run] for _, run in runs)
    return [TimelineRow(group, all(lane.worker in slow for lane in group)) for group in groups]


_COLUMNS = 32
_SYMBOLS = "+#=."  # in the order of the meter's activities
_LEGEND = "# compute   = communication   . waiting   + loading variables"


def _bar(row: TimelineRow, seconds: float) -> str:
    known = [lane.shares(seconds, _COLUMNS) for lane in row.lanes if lane.is_known]
    if not known:
        return f"|{'?' * _COLUMNS}|"
    # What a column cannot show is owed to the next, so that a fine mixture keeps its proportions.
    owed, bar = np.zeros(len(_SYMBOLS) + 1), ""
    for column in np.mean(known, axis=0).T:
        due = np.append(column, 1 - column.sum())
        owed += due
        chosen = int(np.where(due > 0.01, owed, -np.inf).argmax())
        owed[chosen] -= 1
        bar += f"{_SYMBOLS} "[chosen]
    return f"|{bar}|"


def as_text(title: str, verdict: Sequence[str], rows: Sequence[TimelineRow], seconds: float) -> str:
    table = tabulate(
        [[row.label, _bar(row, seconds), *row.figures, row.remark] for row in rows],
        ["worker", "", *HEADERS, ""],
        "plain",
        disable_numparse=True,
        colalign=["right", "left", *["right"] * len(HEADERS), "left"],
    )
    grouped = [GROUPED] if any(len(row.lanes) > 1 for row in rows) else []
    lines = map(str.rstrip, table.splitlines())
    return "\n".join([title, *verdict, *lines, _LEGEND, *grouped])
