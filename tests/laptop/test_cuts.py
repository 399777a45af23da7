"""The link goes down in the middle of each kind of work, which still gives the right answer."""

import os
import sys
import time

import numpy as np
import pytest

from tests.laptop.conftest import CUT_SECONDS, on_login
from tests.support import Cells, until

pytestmark = [pytest.mark.laptop, pytest.mark.timeout(120 + 2 * CUT_SECONDS)]


def test_a_block_prints_each_line_once(far, wire, capsys):
    wire.cut_for_a_while(after_bytes=4000)
    (cells := Cells(far))("""
        import time
        for step in range(100):
            total = spmd.plus(step)
            if spmd.rank == 0:
                print("step", step, flush=True)
            time.sleep(0.02)
    """)
    assert wire.was_cut and cells["total"] == [4 * 99] * 4
    lines = [line for line in capsys.readouterr().out.splitlines() if "step" in line]
    assert [int(line.split()[-1]) for line in lines] == list(range(100))


def test_a_loop_runs_each_iteration_once(far, wire):
    def square(i):
        time.sleep(0.03)
        with open("iterations", "a") as log:
            log.write(f"{i}\n")
        return i * i

    wire.cut_for_a_while(after_bytes=8000)
    assert far.map(square, range(200)) == [i * i for i in range(200)]
    ran = far.submit(lambda: np.loadtxt("iterations")).result()
    assert wire.was_cut and sorted(ran) == list(range(200))


def test_futures_go_on_meanwhile(far, wire):
    def work(i):
        while not os.path.exists("go"):
            time.sleep(0.02)
        os.mkdir(f"go/{i}")  # which fails the second time
        return i

    futures = [far.submit(work, i) for i in range(100)]
    far.logs()  # whose answer shows that the head has them all
    wire.cut()
    on_login("mkdir", "go")
    until(lambda: len(on_login("ls", "go").split()) == 100, "all to run during the cut", 60)
    wire.cut_for_a_while()
    assert [future.result() for future in futures] == list(range(100))


def test_a_dask_computation(far, wire):
    data = np.arange(40_000.0).reshape(200, 200)
    array = far.distribute(data, device="cpu").rechunk(20)
    slow = array.map_blocks(lambda block: (time.sleep(0.03), block)[1], dtype=float)
    wire.cut_for_a_while(after_bytes=60_000)
    assert (slow + slow.T).sum().compute() == 2 * data.sum()
    assert wire.was_cut


def test_200_megabytes_each_way(far, wire):
    cells = Cells(far)
    cells["large"] = large = np.arange(25_000_000)
    wire.cut_for_a_while(after_bytes=50_000_000)
    cells("total = int(large.sum())\nif spmd.rank == 3: back = large[::-1].copy()")
    assert wire.was_cut and cells["total"] == [large.sum()] * 4
    wire.was_cut = False
    wire.cut_for_a_while(after_bytes=50_000_000)
    assert np.array_equal(cells["back"][3], large[::-1]) and wire.was_cut
    cells.clear()


def test_a_value_crosses_once_for_all_workers(far, wire):
    cells, value = Cells(far), np.random.default_rng(0).bytes(10_000_000)
    cells["value"] = value
    (trigger := wire._trigger).write_text(str(25_000_000))
    assert cells.values("len(value)") == [len(value)] * 4
    assert far.map(lambda _, other=value[1:]: len(other), range(8)) == [len(value) - 1] * 8
    assert trigger.exists()


def test_a_waiting_cell_says_so_and_can_be_interrupted(kernel, wire, no_pool):
    kernel.run(f"%pool open local 2 --via login --python {sys.executable}")
    kernel.run("%%spmd\nkept = spmd.rank")
    kernel.start("%%spmd\nprint('began', flush=True)\nimport time; time.sleep(1000)")
    kernel.read(lambda reply: "began" in reply.text)
    wire.cut()
    kernel.read(lambda reply: "login" in reply.text)
    kernel.manager.interrupt_kernel()
    reply = kernel.read()
    assert reply.error == "KeyboardInterrupt" and "when the connection is back" in reply.traceback
    assert "was stopped" not in reply.traceback
    wire.mend()
    until(lambda: kernel.attempt("%%spmd\nkept += 1").error is None, "the link", 30)
    assert kernel.value("kept.gather()") == [1, 2]
    kernel.run("%pool close")
