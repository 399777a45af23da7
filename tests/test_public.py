"""The public surface is a promise. A change here is either an addition, or a break."""

import subprocess
import sys

import pool


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def test_every_listed_name_loads():
    assert all(getattr(pool, name) is not None for name in pool.__all__)


def test_the_names_of_the_design_are_there():
    assert public(pool) >= {
        *("open", "current", "attach", "gpu_count", "spmd", "Pool", "Composite"),
        *("PoolError", "SpmdError", "DeadlockError", "WorkerLostError"),
    }
    assert public(pool.Pool) >= {
        *("size", "state", "wait", "close", "repair", "restart", "logs", "stacks", "gpus"),
        *("doctor", "client", "spmd", "run_cell", "detach", "dask", "distribute"),
    }
    assert public(pool.spmd) >= {
        *("rank", "size", "host", "gpu_count", "gpus", "gpu", "xp", "rng", "local_part"),
        *("send", "receive", "probe", "send_receive", "barrier", "broadcast", "reduce"),
        *("plus", "cat", "scatter", "gather", "all_to_all"),
    }


def test_importing_and_opening_stay_light():
    program = """
import sys, pool
assert "numpy" not in sys.modules
with pool.open("local", 1) as p:
    p.spmd(int)
heavy = {"dask", "distributed", "cupy", "mpi4py", "IPython", "ipyparallel", "pynvml"}
print(*heavy & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == []
