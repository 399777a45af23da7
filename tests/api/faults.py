"""Faults that strike rank 1 while the block computes, receives or is in a collective."""

import contextlib
import os
import signal
import threading

import pool

# Rank 1 meets the fault in the middle of the same activity as the others.
ACTIVITIES = {
    "compute": "while True: time.sleep(0.01)",
    "receive": "spmd.receive(3)",
    "collective": "spmd.plus(np.ones(300_000))",
}
STRIKES = {
    "exception": "raise ValueError('struck')",
    "segfault": "ctypes.string_at(0)",
    "SIGKILL": "os.kill(os.getpid(), signal.SIGKILL)",
    "SIGSTOP": "os.kill(os.getpid(), signal.SIGSTOP)",
    "interrupt": "Path(flag).touch()",
}
OUTCOMES = {
    "exception": (pool.SpmdError, "Worker 1 raised ValueError: struck"),
    "segfault": (pool.WorkerLostError, r"worker 1 .*SIGSEGV .* line \d+ of spmd cell.*string_at"),
    "SIGKILL": (pool.WorkerLostError, "worker 1 .*SIGKILL"),
    "SIGSTOP": (pool.WorkerLostError, "worker 1 .*SIGSTOP"),
    "interrupt": (KeyboardInterrupt, None),
    "deadlock": (pool.DeadlockError, "rank 1 waits .* for rank 2"),
}


def source(fault, activity):
    """Rank 3 computes all along, so that the others' waits are no deadlock in themselves."""
    if fault == "deadlock":
        strike = "if spmd.rank in (1, 2): spmd.receive(3 - spmd.rank)"
    else:
        strike = f"""
def strike(*_):
    {STRIKES[fault]}
if spmd.rank == 1:
    signal.signal(signal.SIGALRM, strike)
    signal.setitimer(signal.ITIMER_REAL, 0.05)"""
    return f"""
import ctypes, os, signal, time, numpy as np
from pathlib import Path
spmd.barrier()
{strike}
while spmd.rank == 3: time.sleep(0.01)
{ACTIVITIES[activity]}
"""


@contextlib.contextmanager
def interrupting_when(condition):
    over = threading.Event()

    def watch():
        while not over.wait(0.01):
            if condition():
                return os.kill(os.getpid(), signal.SIGINT)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        over.set()
        watcher.join()
