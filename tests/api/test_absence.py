"""Work and data outlive an owner that leaves, and a head that pauses."""

import os
import signal
import time

import numpy as np
import pytest

import pool
from tests.support import until

pytestmark = pytest.mark.usefixtures("no_pool")


def test_futures_go_on_without_an_owner(tmp_path):
    def work(i, large):
        while not (tmp_path / "go").exists():
            time.sleep(0.02)
        (tmp_path / str(i)).touch()
        return large / (i - 3) if i != 3 else 1 / 0

    p = pool.open("local", 2, name="alone", keep=True)
    futures = [p.submit(work, i, np.ones(100_000)) for i in range(6)]
    p.detach()
    with pytest.raises(pool.PoolError, match=r"futures\(\)"):
        futures[0].result()
    (tmp_path / "go").touch()
    until(lambda: len(os.listdir(tmp_path)) == 7, "the futures to run", 30)
    with pool.attach("alone") as p:
        *first, failed, _, last = p.futures()
        assert [future.result()[0] for future in first] == [-1 / 3, -1 / 2, -1]
        assert type(failed.exception()) is ZeroDivisionError and last.result().sum() == 50_000


def test_distributed_arrays_come_back(kernel):
    kernel.run("""
        import numpy as np
        p = pool.open("local", 2, name="arrays", keep=True)
        A = p.distribute(np.arange(12.0).reshape(6, 2), device="cpu")
        B, formula = p.distribute(A * 2), A + 1
    """)
    assert "`formula` will not come back" in kernel.run("p.detach()").text
    kernel.restart()
    kernel.run("%load_ext pool\n%pool attach arrays")
    assert kernel.value("float((A + B).sum().compute()), B.shape") == (198, (6, 2))
    kernel.run("%pool close")


def test_a_head_that_is_stopped_for_a_while_loses_nothing(kernel):
    kernel.run("import os; os.environ['_POOL_SILENCE_SECONDS'] = '2'\n%pool open local 2")
    kernel.run("%%spmd\nkept = spmd.rank")
    head = kernel.value("pool.current()._session.record.pid")
    os.kill(head, signal.SIGSTOP)
    try:
        kernel.start("%%spmd\nkept += 1")
        kernel.read(lambda reply: "head process" in reply.text)
    finally:
        os.kill(head, signal.SIGCONT)
    assert kernel.read().error is None
    assert kernel.value("kept.gather()") == [1, 2]


def test_a_worker_that_is_stopped_before_it_begins_keeps_its_entry(kernel):
    kernel.run("%pool open local 2")
    kernel.run("%%spmd\nimport os\nn, pid = 5, os.getpid()")
    os.kill(pid := kernel.value("pid[0]"), signal.SIGSTOP)
    try:
        assert kernel.attempt("%%spmd\nn += 10").error == "WorkerLostError"
    finally:
        os.kill(pid, signal.SIGCONT)
    until(lambda: kernel.attempt("%%spmd\npass").error is None, "the worker to go on", 30)
    assert kernel.value("n.gather()") == [5, 15]
