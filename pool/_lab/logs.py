"""The ends of logs, as a terminal would leave them on its screen."""

import re
from collections.abc import Mapping
from pathlib import Path

from pool._common.logs import Follower

_LINES = 1000  # shared among the logs
_LONGEST_LINE = 2000
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def read_logs(logs: Mapping[str, Path]) -> str:
    """Read the ends of some logs as one text. `logs` is by the label of their lines."""
    count = max(5, _LINES // len(logs))
    return "\n".join(label + line for label, path in logs.items() for line in _end(path, count))


def _end(path: Path, count: int) -> list[str]:
    log = Follower(path)
    lines = log.last_lines(count) + log.lines(finish=True)
    # A progress bar draws over its own line.
    last = (_ESCAPES.sub("", line).rstrip("\r").rpartition("\r")[2] for line in lines)
    return [line[:_LONGEST_LINE] + " …" * (len(line) > _LONGEST_LINE) for line in last]
