"""A local pool's whole life. test_windows.py runs this with Windows Python."""

import _thread
import faulthandler
import sys
import threading
import time

import numpy as np
import pytest

import pool
from tests.doctor.network import on_windows
from tests.spmd import conformance
from tests.spmd.examples import EXAMPLES
from tests.support import Cells, descendants, is_running, until

faulthandler.dump_traceback_later(280, exit=True)
assert sys.platform == "win32"

p = pool.open("local", 4)
cells = Cells(p)
for example in EXAMPLES:
    example(cells)
    cells.clear()
print("examples hold")

for layout in conformance.LAYOUTS:
    conformance.check(
        p, {"size": 3, "root": None, "layout": layout, "length": 50_000, "dtype": "f8", "seed": 1}
    )
cells["big"] = np.arange(2_000_000)
cells("big += spmd.rank; print('é', 'from a worker')")
assert cells["big"][3][-1] == 2_000_002
print("values cross")

assert p.map(abs, range(-50, 0)) == list(range(50, 0, -1))
endless = p.submit(lambda: [time.sleep(0.05) for _ in range(10**5)])
until(endless.running, "the task to run", 30)
assert endless.cancel()
assert cells.values("spmd.plus(1)") == [4] * 4
print("loops and futures run")

on_windows.check(p)
print("the network is told")


def interrupt_once_running():
    until(lambda: p.stacks().count("running") == 2, "the block to run", 30)
    _thread.interrupt_main()


threading.Thread(target=interrupt_once_running).start()
with pytest.raises(KeyboardInterrupt):
    cells("import time\nif spmd.rank: spmd.receive(0)\ntime.sleep(100)")
assert cells.values("spmd.plus(1)") == [4] * 4
print("interrupts work")

with pytest.raises(pool.WorkerLostError, match=r"worker 1 .* line 2 of spmd cell"):
    cells("import faulthandler\nif spmd.rank == 1: faulthandler._read_null()\nspmd.barrier()")
assert p.repair() == [1]
assert cells.values("int(big[0])", ranks="0,2") == [0, 2]
assert cells.values("spmd.plus(1)") == [4] * 4
print("repair works")

started = {process for process in descendants() if "pool._" in " ".join(process.cmdline())}
assert len(started) >= 6
p.close()
until(lambda: not any(map(is_running, started)), "the pool's processes to end")
print("nothing is left")
