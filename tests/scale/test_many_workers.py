"""A block too large for every rank to be connected to every other."""

import numpy as np
import psutil
import pytest

from pool._spmd.collectives import _MOST_FULLY_CONNECTED
from tests.support import Cells

SIZE = _MOST_FULLY_CONNECTED + 3


@pytest.fixture
def cells(shared_pool):
    made = Cells(shared_pool(SIZE))
    made["np"] = np
    yield made
    made.clear()


def test_collectives_are_right_and_open_few_connections(cells):
    cells("import os\npid = os.getpid()")
    workers = [psutil.Process(pid) for pid in cells["pid"]]
    before = sum(worker.num_fds() for worker in workers)
    cells("""
        def note(source, dest):
            return {"for": dest, "data": np.full(source * dest * 20, source)}
        got = spmd.all_to_all([note(spmd.rank, dest) for dest in range(spmd.size)])
        for value in got:
            value["data"] += 1  # what arrives is writable
        swapped = [(value["for"], int(value["data"].sum())) for value in got]
        total = int(spmd.plus(np.arange(200_000) * spmd.rank).sum())
    """)
    ranks = range(SIZE)
    assert cells["swapped"] == [[(d, s * d * 20 * (s + 1)) for s in ranks] for d in ranks]
    assert cells["total"] == [sum(range(200_000)) * sum(ranks)] * SIZE
    # Each connection takes three descriptors, and to be fully connected would take SIZE each.
    assert sum(worker.num_fds() for worker in workers) - before < 3 * SIZE * SIZE / 2


def test_a_composite_that_alternates_takes_two_rows(cells):
    cells("side = 'odd' if spmd.rank % 2 else 'even'")
    rows = [row.split() for row in repr(cells["side"]).splitlines()[3:]]
    assert rows == [["0,2,...,34", "str", "'even'"], ["1,3,...,33", "str", "'odd'"]]
