"""How long a block with a fault takes to end in its error, on 4 local workers."""

import contextlib
import signal
import tempfile
from functools import partial
from pathlib import Path

from tabulate import tabulate

import pool
from benchmarks.measure import seconds
from tests.api import faults

TARGET_SECONDS = 2


def provoke(p: pool.Pool, fault: str, activity: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        flag = Path(folder, "flag")
        with faults.interrupting_when(flag.exists), contextlib.suppress(faults.OUTCOMES[fault][0]):
            p.run_cell(faults.source(fault, activity), {"flag": flag})
            raise AssertionError(f"{fault} went unnoticed")


def main() -> None:
    # A shell starts its background jobs with Ctrl-C ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    rows = []
    with pool.open("local", 4) as p:
        for fault in faults.OUTCOMES:
            times = []
            for activity in faults.ACTIVITIES:
                times.append(seconds(partial(provoke, p, fault, activity)))
                p.repair()
            rows.append([fault, *times, "met" if max(times) <= TARGET_SECONDS else "MISSED"])
    headers = ["", *faults.ACTIVITIES, f"within {TARGET_SECONDS} s"]
    print(f"\nSeconds from the start of the block\n\n{tabulate(rows, headers, 'github', '.2f')}")


if __name__ == "__main__":
    main()
