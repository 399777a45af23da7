"""In MPI pools of 2 local workers: `%pool bench` beside IMB-MPI1, and a sum beside Allreduce."""

import json
import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import pool
from benchmarks.measure import Comparison, report
from pool import spmd

ENVIRONMENTS = Path(__file__).parents[1] / ".venv-mpi"
LIBRARIES = {"mpich": "MPICH", "openmpi": "Open MPI", "intel": "Intel MPI"}
PING_PONG_POWERS = range(20, 25)
SUM_MEGABYTES = (1, 8, 64)
SUMS = 20
ROUNDS = 11


class Agreement(Comparison):
    """A measuring tool misses its target by reading too low as much as by reading too high."""

    def row(self) -> list[str]:
        met = abs(self.ours / self.theirs - 1) <= self.target
        return [*super().row()[:-2], f"within {self.target:.0%}", "met" if met else "MISSED"]


def open_pool(library: str) -> pool.Pool:
    return pool.open("local", 2, mpi=True, python=str(ENVIRONMENTS / library / "bin/python"))


def mpiexec(library: str, program: str, *arguments: str) -> str:
    """Two ranks, with the launcher's own defaults."""
    prefix = ENVIRONMENTS / library
    env = os.environ | {
        "PATH": f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "LD_LIBRARY_PATH": str(prefix / "lib"),
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",  # two threads of one core
    }
    command = [prefix / "bin/mpiexec", "-n", "2", prefix / "bin" / program, *arguments]
    return subprocess.check_output(command, env=env, stdin=subprocess.DEVNULL, text=True)


def our_ping_pong(p: pool.Pool) -> list[float]:
    [curve] = p.bench(2 ** PING_PONG_POWERS[-1]).to_dict()["ping_pong"]
    times = {row["bytes"]: row["t_usec"] / 1e6 for row in curve["rows"]}
    return [times[2**power] for power in PING_PONG_POWERS]


def intel_ping_pong() -> list[float]:
    # From the smallest size up, as ours runs, so that both reach the large ones equally warm.
    printed = mpiexec("intel", "IMB-MPI1", "PingPong", "-msglog", f"0:{PING_PONG_POWERS[-1]}")
    times = dict(re.findall(r"(?m)^ +(\d+) +\d+ +([\d.]+) +[\d.]+$", printed))
    return [float(times[str(2**power)]) / 1e6 for power in PING_PONG_POWERS]


def time_sums(barrier, add) -> list[float]:
    medians = []
    for megabytes in SUM_MEGABYTES:
        array, times = np.ones(megabytes * 2**20 // 8), []
        for _ in range(SUMS + 1):
            barrier()
            began = time.perf_counter()
            total = add(array)
            times.append(time.perf_counter() - began)
        assert (total == 2).all()
        medians.append(statistics.median(times[1:]))
    return medians


def our_sums() -> list[float]:
    return time_sums(spmd.comm.Barrier, spmd.plus)


def print_mpi4py_sums() -> None:
    from mpi4py.MPI import COMM_WORLD

    def add(array):
        COMM_WORLD.Allreduce(array, total := np.empty_like(array))
        return total

    medians = time_sums(COMM_WORLD.Barrier, add)
    if COMM_WORLD.rank == 0:
        print(json.dumps(medians))


def mpi4py_sums(library: str) -> list[float]:
    return json.loads(mpiexec(library, "python", "-m", "benchmarks.mpi", "peer").splitlines()[-1])


def in_turn(ours, theirs) -> list[tuple[float, float]]:
    """For each size, the two medians over the rounds."""
    rounds = [(ours(), theirs()) for _ in range(ROUNDS)]
    return [tuple(pair) for pair in np.median(rounds, axis=0).T]


def main() -> None:
    rows = []
    for library, name in LIBRARIES.items():
        with open_pool(library) as p:
            sums = in_turn(lambda: p.spmd(our_sums)[0], lambda own=library: mpi4py_sums(own))
            for megabytes, (ours, theirs) in zip(SUM_MEGABYTES, sums, strict=True):
                what, peer = f"plus of {megabytes} MB", f"Allreduce, {name}"
                target = None if (library, megabytes) == ("intel", 1) else 1.2
                rows.append(Comparison(what, ours, peer, theirs, "at most", target))
            if library == "intel":
                trips = in_turn(lambda: our_ping_pong(p), intel_ping_pong)
                for power, (ours, theirs) in zip(PING_PONG_POWERS, trips, strict=True):
                    what = f"%pool bench at {2 ** (power - 20)} MB"
                    rows.append(Agreement(what, ours, "IMB-MPI1 PingPong", theirs, "at most", 0.25))
    report(f"MPI pools of 2 local workers; median of {ROUNDS} rounds", rows)


if __name__ == "__main__":
    if sys.argv[1:] == ["peer"]:
        print_mpi4py_sums()
    elif sys.argv[1:] == ["isolated"]:
        main()
    elif not all((ENVIRONMENTS / library / ".complete").exists() for library in LIBRARIES):
        print("MPI pools were not measured: run `bash tests/testbed/prepare-mpi.sh` first.")
    else:
        # mpiexec listens on every interface, so it gets a network of its own.
        setup = 'ip link set lo up && ip address add 127.0.0.2/8 dev lo && exec "$@"'
        isolate = ["unshare", "--map-root-user", "--net", "sh", "-c", setup, "sh"]
        os.execvp("unshare", [*isolate, sys.executable, "-m", "benchmarks.mpi", "isolated"])
