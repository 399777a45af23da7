"""`python -m tests.soak [--remote] [--cells N] [--cycles N] [--seed N]`: the long soak."""

import argparse
import os
import shutil
import sys
import tempfile
import time

from tabulate import tabulate

from tests.soak import gauges
from tests.soak.driver import Soak
from tests.soak.login import Login
from tests.soak.steps import STEPS
from tests.support import Kernel


def report(soak):
    print(tabulate(sorted(soak.counts.items())), "\n")
    rows = [
        [name, *(f"{a:g} -> {b:g}" for a, b in zip(*gauges.ends(series), strict=True))]
        for name, series in soak.series.items()
    ]
    print(tabulate(rows, ["", "MB", "threads", "descriptors", "shared memory", "processes"]))


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak")
    parser.add_argument("--cells", type=int, default=5000)
    parser.add_argument("--cycles", type=int, default=100, help="of opening and closing a pool")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--fault-rate", type=float, default=0.15, help="the share of steps struck")
    parser.add_argument("--remote", action="store_true", help="inside tests/testbed/with-laptop.sh")
    names = [make.__name__ for make in STEPS]
    parser.add_argument("--steps", nargs="+", choices=names, default=names)
    options = parser.parse_args()
    # The laptop's own temporary folder ends with it.
    folder = tempfile.mkdtemp(prefix="soak-", dir="/var/tmp" if options.remote else None)
    began = time.monotonic()
    for name in ("POOL_STATE_DIR", "IPYTHONDIR", "JUPYTER_RUNTIME_DIR"):
        os.environ[name] = folder
    os.environ["JUPYTER_PATH"] = os.path.join(sys.prefix, "share", "jupyter")
    print(f"Seed {options.seed}. After a failure, the pools' logs stay in {folder}.")

    def say(text):
        print(f"{time.monotonic() - began:6.0f} s  {text}", flush=True)

    with Kernel(folder) as kernel:
        login = Login() if options.remote else None
        soak = Soak(kernel, options.seed, fault_rate=options.fault_rate, login=login, say=say)
        soak.steps = {make: odds for make, odds in STEPS.items() if make.__name__ in options.steps}
        try:
            soak.run(options.cells, options.cycles)
        finally:
            report(soak)
            if login:
                login.copy_logs(folder)
    shutil.rmtree(folder)
    say("No hang, no wrong answer, no growth.")


if __name__ == "__main__":
    main()
