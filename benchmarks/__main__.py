import argparse
import os
import subprocess
import sys

SUITES = ["start", "calls", "transfer", "variables", "messages", "faults", "doctor", "arrays"]
SUITES += ["numerics", "loops", "checkpoints", "scale", "mpi", "via"]

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)} and gpu")
chosen = parser.parse_args().suites or SUITES
if unknown := set(chosen) - {*SUITES, "gpu"}:
    parser.error(f"there is no suite {', '.join(sorted(unknown))}")
print(f"{len(os.sched_getaffinity(0))} cores, Python {sys.version.split()[0]}", flush=True)
# A process for each, so that no suite inherits another's imports or memory.
runs = [subprocess.run([sys.executable, "-m", f"benchmarks.{suite}"]) for suite in chosen]
sys.exit(any(run.returncode for run in runs))
