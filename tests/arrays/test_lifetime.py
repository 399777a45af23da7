"""Dask through a pool's mishaps, and in a real kernel."""

import os
import signal
import threading
import time

import pytest

import pool
from tests.support import until


def test_losing_workers_and_the_pool(no_pool):
    p = pool.open("local", 2)
    x = p.ones(4)
    doubled = (2 * x).persist()
    client = p.dask()
    stalled = x.map_blocks(lambda c: time.sleep(60) if c.any() else c, meta=x._meta)[2:].persist()
    until(lambda: any(client.processing().values()), "a task to start")
    pids = p.spmd(os.getpid).gather()

    os.kill(pids[1], signal.SIGKILL)
    for needy in stalled, x, doubled + 1:
        with pytest.raises(pool.WorkerLostError, match=r"worker 1 .*SIGKILL.*%pool repair"):
            needy.compute()
    assert x[:2].sum().compute() == 2
    until(lambda: p.state == "degraded", "the pool to notice")
    with pytest.raises(pool.WorkerLostError, match="worker 1"):
        p.ones(4)

    os.kill(pids[0], signal.SIGSTOP)  # its connections stay open
    with pytest.raises(pool.WorkerLostError, match=r"No worker is left.*%pool repair"):
        client.submit(abs, -1).result()

    p.repair()
    assert sorted(client.run(os.getpid).values()) == sorted(p.spmd(os.getpid))
    with pytest.raises(pool.WorkerLostError, match="lost with worker"):
        p.spmd(len, x)

    with pytest.raises(pool.WorkerLostError, match=r"Two workers died .* task '_exit-"):
        client.submit(os._exit, 1).result()
    p.repair()

    y = (p.ones(4) + 1).persist()
    endless = client.submit(time.sleep, 60)
    closer = threading.Timer(0.2, p.close)
    closer.start()
    with pytest.raises(pool.PoolClosedError):
        endless.result()
    closer.join()
    for late in y.compute, p.dask, lambda: client.submit(abs, 1), client.nthreads:
        with pytest.raises(pool.PoolClosedError, match=r"[Oo]pen a"):
            late()


def test_in_a_notebook_and_after_attaching_again(no_pool, kernel):
    kernel.run("%pool open local 1 --name with-dask --keep")
    try:
        assert kernel.value("'dask' in __import__('sys').modules") is False
        started = kernel.run("""
            import pool, numpy as np
            client = pool.current().dask()
            scale = 2
            class Model:
                def apply(self, value):
                    print("applying")
                    return scale * value, self
            value, model = client.submit(Model().apply, 3).result()
            scale = 10
        """)
        assert started.stream("stderr") == ""
        assert kernel.value("(value, isinstance(model, Model))") == (6, True)
        assert kernel.value("Model.apply.__globals__['scale']") == 10
        kernel.start("client.submit(print, 'from a task').result(); import time; time.sleep(60)")
        assert "[0] from a task" in kernel.read(lambda reply: "from a task" in reply.text).text
        kernel.manager.interrupt_kernel()
        kernel.read()
        assert "/status" in str(kernel.run("%pool dask").outputs)
        kernel.run("%%spmd\nown = np.arange(3)")

        kernel.restart()
        kernel.run("%load_ext pool\n%pool attach with-dask")
        assert kernel.value("int(own.to_dask().sum().compute())") == 3
    finally:
        closed = kernel.attempt("%pool close")
    assert closed.stream("stderr") == ""
