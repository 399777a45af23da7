"""8, 32 and 128 local workers, against growth in proportion to their number.

`python -m benchmarks.scale 8 256` takes other sizes.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from functools import partial

import numpy as np
import psutil

import pool
from benchmarks.measure import Comparison, median_seconds, report, seconds

SIZES = [8, 32, 128]
CELLS = 30
CALLS = 20
ROUNDS = 5
PLAIN = "for reference: multiprocessing.Barrier"
MEMORY = "idle memory (PSS)"
RELEASE = "79b483d"  # 0.1.1
EMPTY_CELL = """
import pool, statistics, sys, timeit
with pool.open("local", int(sys.argv[1])) as p:
    print(statistics.median(timeit.repeat(lambda: p.run_cell("pass", {}), number=1, repeat=50)))
"""


def each_call(call) -> float:
    """On a worker. The last barrier keeps a root that never waits from finishing early."""
    pool.spmd.barrier()
    began = time.perf_counter()
    for _ in range(CALLS):
        call()
    pool.spmd.barrier()
    return (time.perf_counter() - began) / CALLS


def barrier() -> None:
    pool.spmd.barrier()


def broadcast(size: int) -> None:
    """Each worker reads from every page, so memory that is only mapped is paid for too."""
    pool.spmd.broadcast(np.ones(size // 8) if pool.spmd.rank == 0 else None)[::512].sum()


def plain_barrier(size: int) -> float:
    """The standard library's barrier among bare processes, which shows how the machine scales."""
    context = multiprocessing.get_context("fork")
    meeting, results = context.Barrier(size), context.SimpleQueue()
    processes = [context.Process(target=meet, args=(meeting, results)) for _ in range(size)]
    for process in processes:
        process.start()
    figures = [results.get() for _ in processes]
    for process in processes:
        process.join()
    return float(np.median(figures))


def meet(meeting, results) -> None:
    meeting.wait()
    figure = median_seconds(lambda: [meeting.wait() for _ in range(CALLS)], ROUNDS) / CALLS
    meeting.wait()  # so that no process exits while others are being timed
    results.put(figure)


def measure(size: int) -> dict[str, float]:
    figures = {"open": seconds(lambda: pool.open("local", size).spmd(int))}
    with pool.current() as p:
        processes = psutil.Process().children(recursive=True)
        figures[MEMORY] = sum(process.memory_full_info().pss for process in processes) / 1e6
        figures["empty cell"] = median_seconds(lambda: p.run_cell("pass", {}), CELLS)
        calls = {
            "barrier": barrier,
            "broadcast, 8 bytes": partial(broadcast, 8),
            "broadcast, 8 MB": partial(broadcast, 8 * 10**6),
        }
        for what, call in calls.items():
            rounds = [p.spmd(each_call, call)[0] for _ in range(ROUNDS + 1)]
            figures[what] = float(np.median(rounds[1:]))
    return figures


def empty_cell(size: int, source: str) -> float:
    """In a process of its own, with the package that is in the folder `source`."""
    env = os.environ | {"PYTHONPATH": os.path.abspath(source)}
    command = [sys.executable, "-P", "-c", EMPTY_CELL, str(size)]
    return float(subprocess.run(command, check=True, env=env, stdout=subprocess.PIPE).stdout)


def main(sizes: list[int]) -> None:
    pool.open("local", 1).close()  # so that the first size does not pay for this process's imports
    (least, base), *larger = ((size, measure(size)) for size in sizes)
    for size, figures in [(least, base), *larger]:
        figures[PLAIN] = plain_barrier(size)
    comparisons = [
        Comparison(
            f"{what}, {size} workers",
            figures[what],
            f"{size / least:g} times that of {least}",
            base[what] * size / least,
            "at most",
            None if "barrier" in what.lower() else 1,
            "MB" if what == MEMORY else "s",
        )
        for what in base
        for size, figures in larger
    ]
    report("Local workers, against growth in proportion", comparisons)
    with tempfile.TemporaryDirectory() as old:
        archive = subprocess.run(["git", "archive", RELEASE], check=True, stdout=subprocess.PIPE)
        subprocess.run(["tar", "x", "-C", old], check=True, input=archive.stdout)
        rounds = [[empty_cell(sizes[-1], source) for source in (".", old)] for _ in range(3)]
    now, then = np.median(rounds, axis=0)
    what = f"empty cell, {sizes[-1]} workers"
    report("Against an earlier release", [Comparison(what, now, "0.1.1", then, "at most", 0.33)])


if __name__ == "__main__":
    main([int(word) for word in sys.argv[1:]] or SIZES)
