"""Dask across two nodes of a real Slurm."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pool
from pool import spmd

pytestmark = pytest.mark.cluster


def test_arrays_across_two_nodes(slurm, no_pool, capsys):
    values = np.random.default_rng(0).normal(size=(600, 400))
    with pool.open("slurm", 2, nodes=2, gpus_per_node=1) as p:
        assert len(set(p.spmd(lambda: spmd.host))) == 2
        x = p.distribute(values)
        # The testbed's GPUs can be listed but cannot compute.
        assert "Arrays are on the CPU: workers 0-1 have a GPU" in capsys.readouterr().out
        with pytest.raises(pool.PoolError, match='device="gpu" needs a GPU that CuPy can use'):
            p.distribute(values, device="gpu")

        assert_allclose((x.T @ x).compute(), values.T @ values, atol=1e-9)
        columns = p.redistribute(x, axis=1)
        p.spmd(lambda a: spmd.local_part(a).__imul__(spmd.rank), columns)
        assert_allclose(p.gather(columns), values * (np.arange(400) >= 200))
        assert all(address.startswith("tls://") for address in p.dask().nthreads())

        p.restart()
        with pytest.raises(pool.WorkerLostError, match="lost with worker"):
            x.sum().compute()
        assert p.ones(10).sum().compute() == 10
