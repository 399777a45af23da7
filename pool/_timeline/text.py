"""The timeline for a terminal or a log, in ASCII."""

from collections.abc import Sequence

import numpy as np
from tabulate import tabulate

from pool._timeline.rows import GROUPED, HEADERS, Row

_COLUMNS = 32
_SYMBOLS = "+#=."  # in the order of the meter's activities
_LEGEND = "# compute   = communication   . waiting   + loading variables"


def _bar(row: Row, seconds: float) -> str:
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


def as_text(title: str, verdict: Sequence[str], rows: Sequence[Row], seconds: float) -> str:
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
