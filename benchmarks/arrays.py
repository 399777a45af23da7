"""Array work on the pool beside Dask's LocalCluster, and the cost of changing views."""

import os
import statistics
from collections.abc import Callable
from typing import Any

import dask
import dask.array as da
import distributed
import numpy as np
import psutil

import pool
from benchmarks.measure import Comparison, median_seconds, report, seconds
from benchmarks.peers import WORKERS, dask_client
from pool import spmd

ROUNDS = 7
WORKLOADS: dict[str, tuple[tuple[int, int], Callable[[Any], Any]]] = {
    "matrix product": ((2000, 2000), lambda x: (x @ x.T).sum()),
    "tall-skinny SVD": ((200_000, 32), lambda x: da.linalg.svd(x)[1]),
    "reduction": ((40_000, 1000), lambda x: x.std(axis=0)),
}


def compare(p: Any, peer: Any) -> list[Comparison]:
    rows, clients = [], [p.dask(), peer]
    for what, (shape, formula) in WORKLOADS.items():
        ours = p.random(shape, device="cpu")
        theirs = peer.persist(da.random.default_rng().random(shape, chunks=ours.chunks))
        distributed.wait(theirs)
        times: list[list[float]] = [[], []]
        # In turns, so that a busy moment on the machine costs both alike.
        for _ in range(ROUNDS + 1):
            for client, x, own in zip(clients, [ours, theirs], times, strict=True):
                own.append(seconds(lambda: dask.compute(formula(x), scheduler=client)))  # noqa: B023
        mine, other = (statistics.median(own[1:]) for own in times)
        rows.append(Comparison(what, mine, "LocalCluster", other, "at most", 1.1))
    mine, other = sum(row.ours for row in rows), sum(row.theirs for row in rows)
    return [*rows, Comparison("all three", mine, "LocalCluster", other, "at most", 1.1)]


def change_views(p: Any) -> None:
    pieces = p.spmd(lambda: np.ones(10**9 // 8 // spmd.size))
    processes = [psutil.Process(pid) for pid in [os.getpid(), *p.spmd(os.getpid)]]

    def counters() -> Any:
        memory = sum(process.memory_info().rss for process in processes)
        return np.array([psutil.net_io_counters(pernic=True)["lo"].bytes_sent, memory])

    def address(array: Any) -> int:
        return int(array.__array_interface__["data"][0])

    before, made = counters(), []
    elapsed = seconds(lambda: made.append(pieces.to_dask()))
    sent, grown = counters() - before
    same = p.spmd(lambda own, x: address(own) == address(spmd.local_part(x)), pieces, made[0])
    print(
        f"\nto_dask() of {made[0].nbytes / 1e9:.0f} GB: {elapsed * 1e3:.0f} ms, {sent / 1e3:.0f} "
        f"kB on loopback, {grown / 1e6:.1f} MB more memory, same buffers: "
        f"{'yes, met' if all(same) else 'no, MISSED'}"
    )
    watched = median_seconds(lambda: p.spmd(int), 5)
    print(f"An empty block while a cell can write to that array: {watched * 1e3:.0f} ms")


def main() -> None:
    with dask_client() as peer, pool.open("local", WORKERS) as p:
        print(f"\nThe first p.dask() on {WORKERS} workers: {seconds(p.dask):.1f} s")
        report(f"Arrays on {WORKERS} workers", compare(p, peer))
        change_views(p)


if __name__ == "__main__":
    main()
