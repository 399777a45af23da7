"""Between 2 local workers: a large sum beside MPICH, and a ping-pong beside bare ZeroMQ."""

import shutil
import statistics
import subprocess
import sys
import sysconfig
import time

import numpy as np
import zmq

import pool
from benchmarks.measure import Comparison, report
from benchmarks.peers import ISOLATED
from pool import spmd

NUMBERS = 8_000_000
SUMS = 20
TRIPS = 5000
ROUNDS = 5

MPI_PROGRAM = f"""
import statistics, time, numpy as np
from mpi4py import MPI
assert MPI.COMM_WORLD.size == 2 and "MPICH" in MPI.Get_library_version()
array, times = np.ones({NUMBERS}), []
for _ in range({SUMS + 1}):
    MPI.COMM_WORLD.Barrier()
    began = time.perf_counter()
    total = np.empty_like(array)
    MPI.COMM_WORLD.Allreduce(array, total)
    times.append(time.perf_counter() - began)
if MPI.COMM_WORLD.rank == 0:
    print(statistics.median(times[1:]))
"""


def our_sum() -> float:
    array, times = np.ones(NUMBERS), []
    for _ in range(SUMS + 1):
        spmd.barrier()
        began = time.perf_counter()
        total = spmd.plus(array)
        times.append(time.perf_counter() - began)
    assert (total == 2).all()
    return statistics.median(times[1:])


def mpich_sum() -> float | None:
    if not (mpiexec := shutil.which("mpiexec", path=sysconfig.get_path("scripts"))):
        return None
    command = [*ISOLATED, mpiexec, "-n", "2", sys.executable, "-c", MPI_PROGRAM]
    return float(subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout)


def round_trip(send, receive) -> float:
    for trips in (100, TRIPS):
        began = time.perf_counter()
        for _ in range(trips):
            if spmd.rank == 0:
                send(b"12345678")
                receive()
            else:
                send(receive())
    return (time.perf_counter() - began) / TRIPS


def our_ping_pong() -> float:
    other = 1 - spmd.rank
    return round_trip(lambda data: spmd.send(data, other), lambda: spmd.receive(other))


def bare_ping_pong() -> float:
    with zmq.Context() as context, context.socket(zmq.PAIR) as socket:
        port = spmd.broadcast(socket.bind_to_random_port("tcp://127.0.0.1"))
        if spmd.rank == 1:
            socket.unbind(socket.last_endpoint)
            socket.connect(f"tcp://127.0.0.1:{port}")
        return round_trip(socket.send, socket.recv)


def main() -> None:
    with pool.open("local", 2) as p:
        trips = [(p.spmd(our_ping_pong)[0], p.spmd(bare_ping_pong)[0]) for _ in range(ROUNDS)]
        sums = [(p.spmd(our_sum)[0], mpich_sum()) for _ in range(ROUNDS)]
    ours, bare = map(statistics.median, zip(*trips, strict=True))
    rows = [Comparison("8-byte round trip", ours, "ZeroMQ over TCP", bare, "at most", 3)]
    if sums[0][1] is None:
        print("The sum was not compared: it needs `pip install mpi4py mpich`.")
    else:
        ours, mpich = map(statistics.median, zip(*sums, strict=True))
        rows.append(Comparison("plus of 64 MB", ours, "MPICH Allreduce", mpich, "at most", 2))
    report(f"2 local workers; median of {ROUNDS} rounds", rows)


if __name__ == "__main__":
    main()
