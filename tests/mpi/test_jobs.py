"""An MPI pool moves into its next job whole, and keeps its size."""

import pytest

import pool
from tests.jobs.conftest import queue  # noqa: F401
from tests.mpi.libraries import options_for
from tests.support import Cells, until

pytestmark = pytest.mark.cluster


def test_it_is_renewed_and_refuses_to_be_resized(queue):  # noqa: F811
    p = queue.open(2, time="20s", renew=1, **options_for("mpich"))
    (cells := Cells(p))("x = [spmd.rank + 1]")
    with pytest.raises(pool.ConfigError, match=r"ranks start together\. Run %pool save"):
        p.resize(3)
    until(lambda: p.submit(abs, 0).result() or queue.living() == [2], "the next job", 60)
    assert cells.values("spmd.comm.allreduce(x[0])") == [3, 3]
