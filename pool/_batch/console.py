"""A run's live console: what its cells print, and what its workers print.

A notebook gets its workers' lines only when their cell ends, but their logs have them at once. So
lines are taken from the logs, and left out when the notebook repeats them.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable

from pool._client.output.merge import merge
from pool._common.logs import Follower, log_files
from pool._common.ranks import format_ranks
from pool._state.pools import pools_folder
from pool._state.runs import Run

_LABELLED = re.compile(r"\[(\d{1,6}(?:-\d{1,6})?(?:,\d{1,6}(?:-\d{1,6})?)*)\] (.*)", re.DOTALL)
_ESCAPES = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
# The notebook repeats only the start and the end of a flood, so the rest would pile up.
_MOST_REMEMBERED = 500_000


def plain(text: str) -> str:
    """Strip text of its colours, and of all but the last state of a progress bar."""
    lines = _ESCAPES.sub("", text).split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)


class RunConsole:
    """Merges the notebook's output with its workers' logs, showing no line twice."""

    def __init__(self, run: Run, write: Callable[[str], None]) -> None:
        self._run = run
        self.write = write
        self._earlier_pools = set(run.pools() if run.renewals else ())  # shown by earlier jobs
        self._logs: dict[tuple[str, int], Follower] = {}
        self._shown: Counter[tuple[int, int]] = Counter()  # by rank and hash of the line
        self._flooded: set[int] = set()
        # A log has both streams, so there a printed line may be the end of a progress bar's.
        self._after_bars: dict[int, list[str]] = defaultdict(list)
        self._unended: dict[str, str] = defaultdict(str)  # by the notebook's stream

    def read_workers(self, *, finish: bool = False) -> None:
        """Show what is new in the workers' logs. `finish` takes unended lines too."""
        for name, sizes in self._run.pools().items():
            if name in self._earlier_pools:
                continue
            for label, path in log_files(pools_folder() / name).items():
                if label.isdigit() and (name, int(label)) not in self._logs:
                    self._logs[name, int(label)] = Follower(path, sizes.get(int(label), 0))
        news: dict[int, list[str]] = defaultdict(list)
        for (_, rank), log in self._logs.items():
            for raw in log.lines(finish=finish):
                news[rank].append(line := plain(raw))
                if len(self._shown) < _MOST_REMEMBERED:
                    self._shown[rank, hash(line)] += 1
                    if "\r" in raw.rstrip("\r"):
                        self._after_bars[rank].append(line)
                else:
                    self._flooded.add(rank)
        if news:
            self.write("\n".join(f"[{format_ranks(r)}] {line}" for r, line in merge(news)))

    def printed(self, stream: str, text: str) -> None:
        """Show what the notebook wrote, apart from workers' lines that were shown already."""
        *lines, rest = (self._unended[stream] + text).split("\n")
        self._unended[stream] = rest[max(0, rest.rstrip("\r").rfind("\r")) :]
        if lines:
            # The pool logs a line before it passes it on, so this finds all that may be repeated.
            self.read_workers()
        if lines := [line for line in map(plain, lines) if not self._was_shown(line)]:
            self.write("\n".join(lines))

    def end_cell(self) -> None:
        self.read_workers(finish=True)
        for stream in [stream for stream, rest in self._unended.items() if rest]:
            self.printed(stream, "\n")
        self._after_bars.clear()

    def _was_shown(self, line: str) -> bool:
        if not (match := _LABELLED.fullmatch(line)):
            return False
        spans = [span.split("-") for span in match[1].split(",")]
        ranks = [rank for s in spans for rank in range(int(s[0]), int(s[-1]) + 1)]
        if not all(self._knows(rank, match[2]) for rank in ranks):
            self.read_workers(finish=True)  # the notebook ends a block's unended lines
        return bool(ranks) and all(self._forget(rank, match[2]) for rank in ranks)

    def _knows(self, rank: int, text: str) -> bool:
        if (rank, hash(text)) in self._shown or rank in self._flooded:
            return True
        return any(line.endswith(text) for line in self._after_bars.get(rank, ()))

    def _forget(self, rank: int, text: str) -> bool:
        """Strike off a worker's line.

        False if the line was not shown. Each one accounts for one repetition only.
        """
        if (rank, hash(text)) not in self._shown:
            lines = self._after_bars.get(rank, [])
            place = next((n for n, line in enumerate(lines) if line.endswith(text)), None)
            if place is None:
                return rank in self._flooded
            text = lines.pop(place)
        key = rank, hash(text)
        self._shown[key] -= 1
        if self._shown[key] <= 0:
            del self._shown[key]
        return True
