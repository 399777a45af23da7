"""A pool of 8 workers through ssh, with 50 ms of delay each way. Needs root and `make testbed`."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import pool
from benchmarks.measure import Comparison, median_seconds, report
from benchmarks.peers import WORKERS

DELAY = 0.05
TESTBED = Path(__file__).parents[1] / "tests" / "testbed"


def futures_seconds(p: pool.Pool) -> float:
    return median_seconds(lambda: [f.result() for f in [p.submit(abs, i) for i in range(1000)]], 5)


def send_seconds(p: pool.Pool, array: np.ndarray) -> float:
    def send() -> None:
        p.run_cell("total = array[::512].sum()", {"array": array})

    return median_seconds(send, 3, before=lambda: np.add(array, 1, out=array))


def cat_seconds(array: np.ndarray) -> float:
    """Over a connection that is open already, as the pool's is."""
    command = ["ssh", "-q", "login", f"for _ in 1 2 3 4; do head -c {array.nbytes} | wc -c; done"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as ssh:

        def send() -> None:
            assert ssh.stdin and ssh.stdout
            ssh.stdin.write(array.data)
            ssh.stdin.flush()
            ssh.stdout.readline()

        assert ssh.stdout
        ssh.stdout.readline()  # the shell's greeting
        return median_seconds(send, 3)


def main() -> None:
    with pool.open("local", WORKERS, via="login", python=sys.executable) as p:
        undelayed = futures_seconds(p)
    Path(os.environ["TESTBED_LAPTOP"], "delay").write_text(str(DELAY))
    array, trip = np.random.default_rng(0).random(12_500_000), 2 * DELAY
    with pool.open("local", WORKERS, via="login", python=sys.executable) as p:
        cell = median_seconds(lambda: p.run_cell("pass", {}), 20)
        added, sent = futures_seconds(p) - undelayed, send_seconds(p, array)
    report(
        __doc__.partition(".")[0],
        [
            Comparison("an empty cell", cell, "a round trip", trip, "at most", 1.5),
            Comparison("added to 1,000 futures", added, "a round trip", trip, "at most", 5),
            Comparison("100 MB to every worker", sent, "ssh", cat_seconds(array), "at most", 1.3),
        ],
    )


if __name__ == "__main__":
    if "TESTBED_LAPTOP" in os.environ:
        main()
    elif os.geteuid():
        print("\nvia: skipped, since its testbed needs root")
    else:
        scripts = ["bash", TESTBED / "gpuhost.sh", "bash", TESTBED / "with-laptop.sh"]
        sys.exit(subprocess.call([*scripts, sys.executable, "-m", "benchmarks.via"]))
