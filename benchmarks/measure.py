"""Timing, and reporting a ratio against its target."""

import statistics
import time
from collections.abc import Callable
from typing import Literal, NamedTuple

from tabulate import tabulate


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def median_seconds(
    work: Callable[[], object], repeats: int, before: Callable[[], object] = lambda: None
) -> float:
    """One unmeasured run comes first. `before` prepares each run, outside the timing."""
    times = []
    for _ in range(repeats + 1):
        before()
        times.append(seconds(work))
    return statistics.median(times[1:])


class Comparison(NamedTuple):
    """The target is a floor on theirs / ours ("faster"), or a ceiling on ours / theirs, if any."""

    what: str
    ours: float
    peer: str
    theirs: float
    goal: Literal["faster", "at most"]
    target: float | None
    unit: str = "s"

    def row(self) -> list[str]:
        ours, theirs = (_quantity(value, self.unit) for value in (self.ours, self.theirs))
        is_floor = self.goal == "faster"
        ratio = self.theirs / self.ours if is_floor else self.ours / self.theirs
        row = [self.what, ours, self.peer, theirs]
        row.append(f"{ratio:.1f}x faster" if is_floor else f"{ratio:.2f} of it")
        if self.target is None:
            return [*row, "none", ""]
        met = ratio >= self.target if is_floor else ratio <= self.target
        target = f"{self.target:g}x" if is_floor else f"at most {self.target:g}"
        return [*row, target, "met" if met else "MISSED"]


def _quantity(value: float, unit: str) -> str:
    if unit == "s" and value < 1:
        value, unit = (value * 1e3, "ms") if value >= 1e-3 else (value * 1e6, "µs")
    return f"{value:.3g} {unit}" if value < 1000 else f"{value:,.0f} {unit}"


def report(title: str, comparisons: list[Comparison]) -> None:
    headers = ["", "pool", "peer", "", "ratio", "target", ""]
    print(f"\n{title}\n\n{tabulate([c.row() for c in comparisons], headers, 'github')}", flush=True)
