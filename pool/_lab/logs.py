"""The ends of logs, as a terminal would leave them on its screen."""

from collections.abc import Mapping
from pathlib import Path

from pool._batch.console import plain
from pool._common.logs import Follower

_LINES = 1000  # shared among the logs
_LONGEST_LINE = 2000


def read_logs(logs: Mapping[str, Path]) -> str:
    """Read the ends of some logs as one text. `logs` is by the label of their lines."""
    count = max(5, _LINES // len(logs))
    return "\n".join(label + line for label, path in logs.items() for line in _end(path, count))


def _end(path: Path, count: int) -> list[str]:
    log = Follower(path)
    lines = map(plain, log.last_lines(count) + log.lines(finish=True))
    return [line[:_LONGEST_LINE] + " …" * (len(line) > _LONGEST_LINE) for line in lines]
