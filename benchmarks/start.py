"""Opening 8 local workers, their idle memory, and an empty cell. Each runs in a real kernel."""

import json
import statistics
import time

import psutil
from jupyter_client.manager import run_kernel

from benchmarks.measure import Comparison, report
from benchmarks.peers import WORKERS

ROUNDS = 3
CELLS = 200

# For each: imports (not timed), opening until every worker has answered, an empty cell, closing.
CONTENDERS = {
    "pool": (
        "%load_ext pool",
        f"p = pool.open('local', {WORKERS}); p.spmd(int)",
        "spmd",
        "p.close()",
    ),
    "ipyparallel": (
        "import ipyparallel; from benchmarks.peers import ipyparallel_client",
        "held = ipyparallel_client(); c = held.__enter__(); c[:].apply_sync(int); c.activate()",
        "px",
        "held.__exit__(None, None, None)",
    ),
    "Dask": (
        "import distributed; from benchmarks.peers import dask_client",
        "held = dask_client(); c = held.__enter__(); c.run(int)",
        None,
        "held.__exit__(None, None, None)",
    ),
}


def measure(name: str) -> tuple[float, float, float]:
    imports, opening, magic, closing = CONTENDERS[name]
    with run_kernel() as kernel:

        def run(source: str, expression: str = "0") -> float:
            reply = kernel.execute(source, user_expressions={"v": expression}, reply=True)[
                "content"
            ]
            if reply["status"] != "ok":
                raise RuntimeError(f"{name}: {reply.get('evalue')}")
            return float(json.loads(reply["user_expressions"]["v"]["data"]["text/plain"]))

        pid = int(run(f"import os, time\n{imports}", "os.getpid()"))
        opened = run(f"t = time.perf_counter()\n{opening}\nt = time.perf_counter() - t", "t")
        time.sleep(2)  # let start-up work settle
        # The kernel counts too: Dask's scheduler lives there.
        processes = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
        memory = sum(process.memory_full_info().pss for process in processes) / 1e6
        cell = 0.0
        if magic:
            one = f"lambda: get_ipython().run_cell_magic({magic!r}, '', 'pass')"
            cell = run(
                f"from benchmarks import measure\nt = measure.median_seconds({one}, {CELLS})",
                "t",
            )
        run(closing)
    return opened, memory, cell


def main() -> None:
    rounds = [{name: measure(name) for name in CONTENDERS} for _ in range(ROUNDS)]
    ours, ipp, dask = (
        [statistics.median(values) for values in zip(*(r[name] for r in rounds), strict=True)]
        for name in CONTENDERS
    )
    report(
        f"{WORKERS} local workers; median of {ROUNDS} rounds",
        [
            Comparison("open", ours[0], "ipyparallel", ipp[0], "faster", 5),
            Comparison("open", ours[0], "Dask LocalCluster", dask[0], "faster", 2),
            Comparison("idle memory (PSS)", ours[1], "ipyparallel", ipp[1], "at most", 0.5, "MB"),
            Comparison("empty cell", ours[2], "%%px", ipp[2], "at most", 0.5),
        ],
    )


if __name__ == "__main__":
    main()
