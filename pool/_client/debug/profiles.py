"""`--prun`: one table by function, for all ranks."""

import contextlib
import os
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from pool._client.debug import settings
from pool._client.workers import Workers
from pool._common.frames import describe_file
from pool._common.ranks import name_ranks
from pool._common.tables import Table
from pool._protocol.debug import PROFILE, Timing

_MOST_ROWS = 25
_MOST_COLUMNS = 8  # one for each rank
# A function is uneven if its slowest rank takes this many times as long as its quickest,
_UNEVEN_RATIO = 1.5
# and the difference is this share of the whole time.
_UNEVEN_SHARE = 0.05

Function = tuple[str, int, str]


@contextlib.contextmanager
def profile(workers: Workers, show: Callable[[Table], object]) -> Iterator[None]:
    """Profile the block or loop that runs in here, and `show` its table however it ends."""
    times = _Times()
    try:
        workers.on_event[PROFILE] = times.add
        with settings.profiling():
            yield
    finally:
        workers.head.call(partial(workers.on_event.pop, PROFILE))
        if times.total:
            show(times.table())


class _Times:
    """The sums of the workers' timings."""

    def __init__(self) -> None:
        self.total: dict[Function, dict[int, float]] = defaultdict(lambda: defaultdict(float))
        self._own: dict[Function, float] = defaultdict(float)
        self._calls: Counter[Function] = Counter()

    def add(self, rank: int, timings: Any) -> None:
        for timing in map(Timing._make, timings):
            function = timing.file, timing.line, timing.function
            self.total[function][rank] += timing.total
            self._own[function] += timing.own
            self._calls[function] += timing.calls

    def table(self) -> Table:
        ranks = sorted({rank for by_rank in self.total.values() for rank in by_rank})
        seconds = {f: [by_rank.get(r, 0.0) for r in ranks] for f, by_rank in self.total.items()}
        order = sorted(seconds, key=lambda function: -max(seconds[function]))
        longest, is_wide = max(seconds[order[0]]), len(ranks) > _MOST_COLUMNS
        # Those with most time of their own may lie far down, beneath a library's many wrappers.
        chosen = set(sorted(order, key=lambda function: -self._own[function])[: _MOST_ROWS // 2])
        chosen |= {*[f for f in order if f not in chosen][: _MOST_ROWS - len(chosen)]}
        rows: list[list[str]] = []
        alerts = []
        for function in (f for f in order if f in chosen and max(seconds[f]) >= longest / 1000):
            own = seconds[function]
            least, most = min(own), max(own)
            is_uneven = most > _UNEVEN_RATIO * least and most - least > _UNEVEN_SHARE * longest
            if is_uneven:
                alerts.append(len(rows))
            slow = [r for r, time in zip(ranks, own, strict=True) if time > (least + most) / 2]
            rows.append(
                [
                    _label(*function),
                    "" if function[2] == "<module>" else f"{self._calls[function]:,}",
                    *_texts([self._own[function] / len(ranks)]),
                    *_texts([least, statistics.median(own), most] if is_wide else own),
                    name_ranks(slow, "rank") if is_uneven else "",
                ]
            )
        columns = ["least", "median", "most"] if is_wide else [f"rank {rank}" for rank in ranks]
        return Table(
            f"Seconds in each function and what it calls, on {name_ranks(ranks, 'rank')}",
            ["function", "calls", "own", *columns, "slower on"],
            rows,
            "Calls are for all ranks. Own is the mean time in the function itself.",
            alerts,
        )


def _texts(seconds: Sequence[float]) -> list[str]:
    return [f"{time:.3f}" for time in seconds]


def _label(file: str, line: int, function: str) -> str:
    if not file:
        return function
    place = os.path.basename(describe_file(file))
    return place if function == "<module>" else f"{function} ({place}, line {line})"
