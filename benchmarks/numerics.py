"""Solving, transforms and files on 2 workers, beside SciPy, Dask and NumPy, and their memory."""

import math
import os
import shutil
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import dask.array as da
import distributed
import numpy as np
import psutil
import scipy.linalg
from threadpoolctl import threadpool_limits

import pool
from benchmarks.measure import Comparison, report, seconds

WORKERS = 2
ROUNDS = 3
ORDER = 6000
SIZES = (200 * 10**6, 2 * 10**9)


def in_turns(*works: Callable[[], object]) -> list[float]:
    """The median time of each. They take turns, so that a busy moment costs all alike."""
    times: list[list[float]] = [[] for _ in works]
    for _ in range(ROUNDS):
        for work, own in zip(works, times, strict=True):
            own.append(seconds(work))
    return list(map(statistics.median, times))


def finish(array: da.Array) -> None:
    distributed.wait(array.persist())


def compare_solve(p: Any) -> list[Comparison]:
    a, b = p.random((ORDER, ORDER), device="cpu"), p.random(ORDER, device="cpu")
    whole, side, chunk = p.gather(a), p.gather(b), ORDER // 4
    with threadpool_limits(WORKERS):
        ours, scipys, dasks = in_turns(
            lambda: pool.linalg.solve(a, b),
            lambda: scipy.linalg.solve(whole, side),
            lambda: finish(da.linalg.solve(a.rechunk(chunk), b.rechunk(chunk))),
        )
    what = f"solve, n = {ORDER:,}"
    return [
        Comparison(what, ours, f"SciPy, {WORKERS} threads", scipys, "at most", 1.5),
        Comparison(what, ours, "Dask", dasks, "faster", 1),
    ]


def compare_fft(p: Any) -> Comparison:
    x = p.random((4096, 4096), device="cpu")

    def by_dask() -> None:
        finish(da.fft.fft(da.fft.fft(x, axis=1).rechunk(x.chunks[::-1]), axis=0).rechunk(x.chunks))

    ours, dasks = in_turns(lambda: pool.fft.fft2(x), by_dask)
    return Comparison("fft2, 4,096 x 4,096", ours, "Dask, with rechunks", dasks, "faster", 1)


def compare_files(p: Any, folder: Path) -> list[Comparison]:
    x = p.random((SIZES[-1] // 8000, 1000), device="cpu")
    whole, numpys, rows = p.gather(x), folder / "numpy.npy", []

    def settle() -> None:
        shutil.rmtree(folder)
        folder.mkdir()
        p.spmd(int)  # by when the array that was read has been freed

    # Each starts from an empty folder. Memory that is new to the system is slow, and whoever came
    # after another's files would pay for it.
    for suffix in ".npy", ".h5", ".nc", ".zarr":
        place = folder / f"x{suffix}", None if suffix == ".npy" else "X"
        save, load, _, write, read, _ = in_turns(
            partial(np.save, numpys, whole),
            partial(np.load, numpys),
            settle,
            partial(p.write, x, *place),
            partial(p.read, *place, device="cpu"),
            settle,
        )
        rows.append(Comparison(f"write 2 GB, {suffix}", write, "np.save", save, "at most", 1.3))
        rows.append(Comparison(f"read 2 GB, {suffix}", read, "np.load", load, "at most", 1.3))
    return rows


def resident(pid: int) -> int:
    return int(psutil.Process(pid).memory_info().rss)


def peak(pid: int) -> int:
    """Linux's high-water mark of a process's memory, which is then reset."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    Path(f"/proc/{pid}/clear_refs").write_text("5")
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM"))


def memory(p: Any, folder: Path) -> list[Comparison]:
    """Peaks beyond what an idle worker has. The array itself counts as one share."""
    pids, rows, own_growth = p.spmd(os.getpid).gather(), [], 0
    idle = list(map(resident, pids))
    for size in SIZES:
        n = math.isqrt(size // 8)
        x, b = p.random((n, n), device="cpu"), p.ones(n, device="cpu")
        works = {
            "solve": lambda x, b=b: pool.linalg.solve(x, b),
            "fft2": pool.fft.fft2,
            "sort": lambda x: pool.sort(x, None),
            "quantile": lambda x: pool.quantile(x, 0.5),
            "write": lambda x: p.write(x, folder / "x.npy"),
            "read": lambda _: p.read(folder / "x.npy", device="cpu"),
        }
        for name, work in works.items():
            p.spmd(int)  # by when the last result has been freed
            for pid in [*pids, os.getpid()]:
                peak(pid)
            before = resident(os.getpid())
            work(x)
            own_growth = max(own_growth, peak(os.getpid()) - before)
            most = max(peak(pid) - base for pid, base in zip(pids, idle, strict=True))
            what, share = f"{name}, {size / 1e6:,.0f} MB", size / WORKERS / 1e6
            rows.append(Comparison(what, most / 1e6, "its share", share, "at most", 4, "MB"))
        del x
    print(f"\nAn idle worker has {max(idle) / 1e6:.0f} MB.")
    smallest = SIZES[0] / 1e6
    what = "the notebook's growth, at most"
    return [*rows, Comparison(what, own_growth / 1e6, "the array", smallest, "at most", 0.05, "MB")]


def main() -> None:
    with pool.open("local", WORKERS) as p, tempfile.TemporaryDirectory(dir=".") as name:
        folder, small = Path(name).resolve(), p.random((64, 64), device="cpu")
        p.write(pool.sort(pool.fft.fft2(pool.linalg.solve(small, small))), folder / "first.h5", "X")
        if psutil.LINUX:
            report(f"Peak memory of one of {WORKERS} workers", memory(p, folder))
        rows = [*compare_solve(p), compare_fft(p), *compare_files(p, folder)]
        report(f"Numerics on {WORKERS} workers", rows)


if __name__ == "__main__":
    main()
