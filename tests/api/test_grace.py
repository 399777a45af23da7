"""What running code can still do when its pool ends."""

import os
import signal
import threading
import time

import psutil
import pytest

import pool
from tests.support import Cells, until

pytestmark = pytest.mark.usefixtures("no_pool")

CLEANS_UP = """
    import atexit, signal, time
    def mark(name): (folder / f"{name}-{spmd_rank}").touch()
    spmd_rank = spmd.rank
    atexit.register(mark, "atexit")
    if spmd.rank:
        signal.signal(signal.SIGTERM, lambda *_: mark("handler"))
    try:
        mark("running")
        time.sleep(100)
    finally:
        time.sleep(1.2)
        print("cleaning up")
        mark("finally")
"""


def marks_after(p, folder, end):
    """The files that a block has written, once `end` has ended its pool."""

    def when_running():
        until(lambda: len(os.listdir(folder)) == 2, "the block", 60)
        end()

    (cells := Cells(p))["folder"] = folder
    (ender := threading.Thread(target=when_running)).start()
    with pytest.raises((pool.PoolClosedError, pool.WorkerLostError)):
        cells(CLEANS_UP)
    ender.join()
    p.close()
    return {name for name in os.listdir(folder) if not name.startswith("running")}


def supervisor_of(p):
    return psutil.Process(p.spmd(os.getpid)[0]).parent().parent()


BOTH = {"finally-0", "finally-1", "atexit-0", "atexit-1"}


def test_a_close_waits_for_finally_and_exit_handlers(tmp_path):
    p = pool.open("local", 2, grace="30s")
    assert marks_after(p, tmp_path, p._session.control.close) == BOTH


def test_so_does_sigterm_which_reaches_a_blocks_handler(tmp_path):
    p = pool.open("local", 2, grace="8s")
    assert marks_after(p, tmp_path, supervisor_of(p).terminate) == {*BOTH, "handler-1"}


def test_a_warning_signal_reaches_a_handler_and_harms_nobody(tmp_path):
    with pool.open("local", 2) as p:
        (cells := Cells(p))["mark"] = mark = tmp_path / "warned"
        cells("import signal; signal.signal(signal.SIGUSR1, lambda *_: mark.touch())", workers=1)
        future = p.submit(time.sleep, 0.5)
        supervisor_of(p).send_signal(signal.SIGUSR1)
        until(mark.exists, "the handler")
        assert future.result() is None and cells.values("spmd.plus(1)") == [2, 2]
