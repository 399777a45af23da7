"""How long the doctor takes for 8 local workers, on a healthy host and when probes hang.

The GPUs are the test suite's stand-ins, so this measures the doctor and not a driver's start-up.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from tabulate import tabulate

import pool
from benchmarks.measure import seconds

WORKERS = 8
BUILD = Path(__file__).parents[1] / "tests/testbed/fakedriver/build.sh"
# What is wrong, the stand-in driver's fault lines, the number of runs, and the target in seconds.
SCENES = [
    ("healthy", "", 5, 2),
    ("CUDA hangs", "fault call=cuInit hang", 1, 15),
    ("CUDA and NVML hang", "fault call=cuInit hang\nfault call=nvmlInit hang", 1, 15),
]


def main() -> None:
    if sys.platform != "linux" or not shutil.which("gcc"):
        print("\nThe doctor's benchmark needs Linux and gcc.")
        return
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["sh", BUILD, folder], check=True)
        machine = Path(folder, "machine.txt")
        machine.write_text("gpu\ngpu\n")
        os.environ.update(LD_LIBRARY_PATH=folder, FAKEGPU_MACHINE=str(machine))
        with pool.open("local", WORKERS) as workers:
            for scene, faults, runs, target in SCENES:
                machine.write_text(f"gpu\ngpu\n{faults}\n")
                reports = []
                times = [seconds(lambda r=reports: r.append(workers.doctor())) for _ in range(runs)]
                if any(("hung" in str(report)) != bool(faults) for report in reports):
                    raise RuntimeError(f"{scene}: the doctor answered wrongly:\n{reports[0]}")
                figures = [f"{value:.2f} s" for value in (times[0], statistics.median(times))]
                rows.append(
                    [scene, *figures, f"{target} s", "met" if max(times) <= target else "MISSED"]
                )
    table = tabulate(rows, ["", "first run", "median", "target", ""], "github")
    print(f"\nThe doctor, with {WORKERS} workers and two stand-in GPUs\n\n{table}", flush=True)


if __name__ == "__main__":
    main()
