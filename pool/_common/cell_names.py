"""The file names of `%%spmd` and `%%parfor` cells, which tracebacks and stacks show."""

import itertools
import linecache
from collections import defaultdict

from pool._common.ipython_internals import running_cell_number

_counts: dict[tuple[str, int | None], "itertools.count[int]"] = defaultdict(
    lambda: itertools.count(1)
)


def name_cell(pattern: str, lines: list[str]) -> str:
    """Put the notebook's number for the running cell into `pattern`, and file `lines` under that.

    A second source from the same cell is 6.2, and so on. A script's are counted from 1.
    """
    cell = running_cell_number()
    count = next(_counts[pattern, cell])
    name = pattern.format(count if cell is None else cell if count == 1 else f"{cell}.{count}")
    linecache.cache[name] = (0, None, lines, name)
    return name
