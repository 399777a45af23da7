"""Distributed GPU arrays beside plain CuPy on one GPU. It needs CuPy and a GPU."""

from collections.abc import Callable
from typing import Any

import numpy as np
from tabulate import tabulate

import pool
from benchmarks.measure import median_seconds
from pool import spmd

REPEATS = 5
WORKLOADS: dict[str, tuple[tuple[int, int], Callable[[Any], Any]]] = {
    "matrix product": ((8192, 8192), lambda x: (x @ x.T).sum()),
    "tall-skinny SVD": ((1_000_000, 64), lambda x: np.linalg.svd(x, full_matrices=False)[1]),
    "reduction": ((100_000, 2000), lambda x: x.std(axis=0)),
}


def plain_seconds(shape: tuple[int, int], formula: Callable[[Any], Any]) -> float:
    """On a worker, so that this process stays off CUDA. `get` waits for the device."""
    x = spmd.xp.random.default_rng().random(shape, dtype=np.float32)
    return median_seconds(lambda: formula(x).get(), REPEATS)


def compare(p: Any, shape: tuple[int, int], formula: Callable[[Any], Any]) -> list[float]:
    x = p.random(shape, np.float32, device="gpu")
    ours = median_seconds(lambda: formula(x).compute(), REPEATS)
    plain = p.spmd(plain_seconds, shape, formula, workers=1)[0]
    return [ours * 1e3, plain * 1e3, ours / plain]


def main() -> None:
    if not (count := pool.gpu_count()):
        print("\nThe GPU benchmark was skipped: this process can use no GPU.")
        return
    with pool.open("local", count, gpus_per_worker=1) as p:
        rows = [[what, *compare(p, *workload)] for what, workload in WORKLOADS.items()]
        print(f"\nfloat32 arrays on {count} x {p.spmd(lambda: spmd.gpu.name)[0]}\n")
        print(tabulate(rows, ["", "pool, ms", "CuPy on one GPU, ms", "ratio"], "github", ".3g"))


if __name__ == "__main__":
    main()
