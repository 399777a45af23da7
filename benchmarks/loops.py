"""`%%parfor` beside joblib, ipyparallel and the serial loop, with a worker for each core."""

import logging
import os
import statistics
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import ipyparallel
import joblib

import pool
from benchmarks.measure import Comparison, report, seconds

CORES = len(os.sched_getaffinity(0))
TINY = 100_000
# Twenty iterations, of which the slowest takes twenty times as long as the quickest.
UNEVEN = [150_000 * (1 + 7 * i % 20) for i in range(20)]
EVEN = [500_000] * 32 * CORES


def square(i: int) -> int:
    return i * i


def spin(steps: int) -> int:
    total = 0
    for step in range(steps):
        total += step * step
    return total


def in_turns(repeats: int, *works: Callable[[], object]) -> list[float]:
    """Medians. They take turns, so that a busy spell on the machine is shared among them."""
    rounds = [[seconds(work) for work in works] for _ in range(repeats + 1)]
    return [statistics.median(times) for times in zip(*rounds[1:], strict=True)]


def tiny_iterations(p: pool.Pool) -> list[Comparison]:
    variables = {"square": square, "n": TINY}

    def parfor() -> None:
        variables["out"] = [None] * TINY
        p.parfor("for i in range(n): out[i] = square(i)", variables)

    def with_joblib() -> object:
        return joblib.Parallel(n_jobs=CORES)(joblib.delayed(square)(i) for i in range(TINY))

    with ipyparallel.Cluster(n=CORES, log_level=logging.ERROR) as client:
        view = client[:]
        ours, split = in_turns(15, parfor, lambda: view.map_sync(square, range(TINY)))
    again, batched = in_turns(3, parfor, with_joblib)
    assert variables["out"] == with_joblib()
    what = f"{TINY:,} tiny iterations"
    return [
        Comparison(what, again, "joblib", batched, "faster", 3),
        Comparison(what, ours, "DirectView.map_sync", split, "at most", 3),
    ]


def cpu_bound(p: pool.Pool, what: str, sizes: list[int]) -> list[Comparison]:
    def parfor() -> None:
        p.parfor("for n in sizes: total += spin(n)", {"spin": spin, "sizes": sizes, "total": 0})

    with ProcessPoolExecutor(CORES) as processes:
        ours, serial, bare = in_turns(
            5, parfor, lambda: sum(map(spin, sizes)), lambda: sum(processes.map(spin, sizes))
        )
    return [
        Comparison(what, ours, "the serial loop", serial, "faster", round(0.9 * CORES, 1)),
        # Where cores are shared with other work, this tells a miss of ours from the machine's.
        Comparison(what, ours, "ProcessPoolExecutor", bare, "at most", 1.1),
    ]


def main() -> None:
    with pool.open("local", CORES) as p:
        comparisons = [
            *tiny_iterations(p),
            *cpu_bound(p, f"{len(EVEN)} CPU-bound iterations", EVEN),
            *cpu_bound(p, f"{len(UNEVEN)} uneven iterations", UNEVEN),
        ]
    report(f"Parallel loops on {CORES} workers", comparisons)


if __name__ == "__main__":
    main()
