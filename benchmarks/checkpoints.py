"""Checkpoints on 2 local workers, beside the same work without them."""

import itertools
import os
import resource
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import pool
from benchmarks.measure import Comparison, median_seconds, report, seconds

CALLS = 2000


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def save_with_numpy(folder: Path, piece: np.ndarray, flushes: bool) -> None:
    with (folder / f"{pool.spmd.rank}.npy").open("wb") as file:
        np.save(file, piece)
        if flushes:
            file.flush()
            os.fsync(file.fileno())


def saving(p: pool.Pool, folder: Path) -> list[Comparison]:
    x = p.spmd(lambda: pool.spmd.rng.random(62_500_000))
    plain, flushed = (
        median_seconds(partial(p.spmd, save_with_numpy, folder, x, flushes), 3)
        for flushes in (False, True)
    )
    before = max(p.spmd(peak_megabytes))
    ours = median_seconds(lambda: p.save(folder / "saved", {"x": x}), 3)
    peak = max(p.spmd(peak_megabytes))
    return [
        Comparison("saving 1 GB", ours, "np.save", plain, "at most", 1.5),
        Comparison("", ours, "np.save and fsync", flushed, "at most", None),
        Comparison("a worker's peak memory", peak, "np.save", before, "at most", 1.1, "MB"),
    ]


def looping(p: pool.Pool, folder: Path) -> Comparison:
    source = "for i in range(1000):\n    time.sleep(0.01)\n    total += i"
    fresh = (folder / f"loop-{number}" for number in itertools.count())

    def run(checkpoint: Path | None) -> None:
        p.parfor(source, {"time": time, "total": 0}, progress=False, checkpoint=checkpoint)

    ours, plain = median_seconds(lambda: run(next(fresh)), 3), median_seconds(lambda: run(None), 3)
    return Comparison("1,000 iterations of 10 ms", ours, "no checkpoint", plain, "at most", 1.05)


def time_calls(folder: Path) -> tuple[float, float]:
    spmd = pool.spmd
    spmd.checkpoint(folder, 0)
    ours = seconds(lambda: [spmd.checkpoint(folder, 0) for _ in range(CALLS)])
    return ours / CALLS, seconds(lambda: [spmd.barrier() for _ in range(CALLS)]) / CALLS


def main() -> None:
    with tempfile.TemporaryDirectory() as name, pool.open("local", 2) as p:
        folder = Path(name)
        ours, barrier = p.spmd(time_calls, folder / "block")[0]
        calls = Comparison("a call that is not due", ours, "a barrier", barrier, "at most", None)
        report(__doc__.rstrip("."), [*saving(p, folder), looping(p, folder), calls])


if __name__ == "__main__":
    main()
