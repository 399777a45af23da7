"""A value that its receiver has no room for fails the call that wanted it, and nothing else."""

import sys
from pathlib import Path

import numpy as np
import pytest

import pool
from tests.support import until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's `ulimit -v`")

NO_ROOM = r"No room on .* Delete arrays"
LENGTH = 300_000_000 // 8
LIMIT = """
import psutil, resource
_, most = resource.getrlimit(resource.RLIMIT_AS)
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 250_000_000, most))
"""


@pytest.fixture
def cramped(cells):
    """Worker 1 has the limit."""
    cells("import numpy as np; spmd.all_to_all([np.ones(50_000)] * 4); pass")  # makes connections
    cells(LIMIT, ranks=[1])
    yield cells
    cells("resource.setrlimit(resource.RLIMIT_AS, (most, most))", ranks=[1])


def test_only_the_receive_that_matches_raises(cramped):
    cramped(f"""
        got = []
        if spmd.rank == 0:
            spmd.send(np.zeros({LENGTH}), 1, 'large')
            spmd.send('next', 1)
        spmd.barrier()
        if spmd.rank == 1:
            for tag in (0, 'large'):
                try:
                    got.append(spmd.receive(0, tag))
                except MemoryError as error:
                    got.append(str(error)[:10])
        spmd.barrier()
    """)
    assert cramped["got"][1] == ["next", "No room on"]


def test_trying_again_is_a_deadlock_and_no_hang(cramped):
    with pytest.raises(pool.DeadlockError, match=r"rank 1 waits .* rank 0"):
        cramped(f"""
            if spmd.rank == 0:
                spmd.send(np.zeros({LENGTH}), 1)
            if spmd.rank == 1:
                try:
                    spmd.receive(0)
                except MemoryError:
                    spmd.receive(0)
        """)


def test_a_notebook_variable_is_named(cramped):
    cramped["large"] = np.zeros(LENGTH)
    for _ in range(3):  # it may come before its block, or after
        with pytest.raises(pool.TransferError, match=rf"(?s)Worker 1 .*{NO_ROOM}") as caught:
            cramped("length = len(large)", ranks=[1])
        assert "`large`" in str(caught.value)
    assert cramped.values("spmd.plus(1)") == [4] * 4


def test_a_tasks_argument(no_pool):
    with pool.open("local", 1) as p:
        p.submit(len, np.zeros(50_000)).result()
        p.run_cell(LIMIT, {})
        with pytest.raises(pool.TransferError, match=NO_ROOM):
            p.submit(len, np.zeros(LENGTH)).result()
        assert p.submit(len, "four").result() == 4


def test_a_notebook_that_has_no_room_keeps_its_pool(kernel):
    kernel.run("%pool open 1\nimport numpy as np, pool\np = pool.current()")
    kernel.run(f"%%spmd\nlarge = np.zeros({LENGTH})")
    kernel.run("p.map(np.zeros, [50_000]); queue = p.queue()")
    kernel.run(LIMIT)
    for fetch in (
        "large[0]",
        f"p.submit(np.zeros, {LENGTH}).result()",
        f"p.map(np.zeros, [{LENGTH}])",
        f"p.submit(lambda: queue.put(np.zeros({LENGTH}))).result(); queue.get()",
    ):
        assert "No room on" in kernel.attempt(fetch).traceback, fetch
    assert kernel.value("p.spmd(len, large)[0]") == LENGTH
    kernel.run("import os; worker = p.spmd(os.getpid)[0]")
    descriptors = Path(f"/proc/{kernel.value('worker')}/fd")
    until(lambda: not any("memfd" in str(fd.resolve()) for fd in descriptors.iterdir()), "freeing")
