"""Large variables that are used again and again, on 8 local workers.

The tensor takes part if PyTorch is installed: `pip install -e '.[peers]'`.
"""

import time
from importlib.util import find_spec

import numpy as np
import psutil

import pool
from benchmarks.measure import Comparison, median_seconds, report, seconds
from benchmarks.peers import WORKERS


def unchanged_tensor(p: pool.Pool) -> list[Comparison]:
    if not find_spec("torch"):
        return []
    import torch

    names = {"array": np.ones(50_000_000, np.float32), "tensor": torch.ones(50_000_000)}
    tensor = median_seconds(lambda: p.run_cell("len(tensor);", names), 9)
    array = median_seconds(lambda: p.run_cell("len(array);", names), 9)
    return [Comparison("a cell, unchanged 200 MB tensor", tensor, "array", array, "at most", 2)]


def unchanged_array(p: pool.Pool) -> Comparison:
    names = {"table": np.ones(125_000_000), "total": 0}

    def loop() -> None:
        p.parfor("for i in range(64): total += table[i] + table[-1]", names)

    first, later = seconds(loop), median_seconds(loop, 5)
    return Comparison(
        "a loop, unchanged 1 GB array", later, "the first time", first, "at most", None
    )


def shared_list(p: pool.Pool) -> Comparison:
    numbers, queue = np.arange(1e6).tolist(), p.queue()

    def wait() -> None:
        queue.put(None)
        time.sleep(600)

    blockers = [p.submit(wait) for _ in range(WORKERS)]
    for _ in blockers:
        queue.get()
    before = psutil.Process().memory_info().rss + psutil.virtual_memory().shared
    futures = [p.submit(lambda values, i: values[i], numbers, i) for i in range(40)]
    held = (psutil.Process().memory_info().rss + psutil.virtual_memory().shared - before) / 1e6
    for future in blockers:
        future.cancel()
    assert [future.result() for future in futures] == numbers[:40]
    what, size = "40 queued futures, one list", 40 * 9.0  # a pickled float takes 9 bytes
    return Comparison(what, held, "40 pickles of it", size, "at most", None, "MB")


def growing_text(p: pool.Pool) -> Comparison:
    def loop(count: int) -> float:
        source = f"for i in range({count}): text += f'{{i:100}}'"
        return median_seconds(lambda: p.parfor(source, {"text": ""}), 3)

    what, peer = "text += line, 400,000 times", "4 times 100,000"
    return Comparison(what, loop(400_000), peer, 4 * loop(100_000), "at most", None)


def main() -> None:
    with pool.open("local", WORKERS) as p:
        # Memory first, while nothing large is waiting to be freed.
        comparisons = [shared_list(p), *unchanged_tensor(p), unchanged_array(p), growing_text(p)]
    report(f"Large variables on {WORKERS} local workers", comparisons)


if __name__ == "__main__":
    main()
