"""Dask across two nodes of a real Slurm."""

import subprocess
from pathlib import Path

import nbformat
import numpy as np
import pytest
from numpy.testing import assert_allclose

import pool
from pool import spmd
from tests.notebooks import papermill_command, write_notebook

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


ON_CUPY = [
    "%load_ext pool\n%pool open cluster 2 --gpus-per-worker 1",
    "import numpy as np\np = pool.current()",
    "values = np.random.default_rng(0).normal(size=(60, 8))",
    "x = p.distribute(values)\nassert np.allclose((x.T @ x).compute(), values.T @ values)",
    """%%spmd
import os
part = spmd.local_part(x)
facts = type(part).__module__, spmd.gpu_count(), "SLURM_JOB_ID" in os.environ
card = part.device.pci_bus_id.lower()
assert card == spmd.gpu.pci and abs(float(spmd.plus(part.sum())) - values.sum()) < 1e-9""",
    "print(facts.gather(), len(set(zip(card, p.spmd(lambda: pool.spmd.host)))))",
]


def test_a_notebook_computes_on_a_card_for_each_worker(slurm, tmp_path):
    assert subprocess.check_output(["sbatch", "--version"], text=True).split()[1] >= "24.11"
    with_cupy = Path(__file__).parents[1] / "testbed" / "with-cupy.sh"
    notebook, output = write_notebook(tmp_path / "in.ipynb", *ON_CUPY), tmp_path / "out.ipynb"
    subprocess.run(["bash", with_cupy, *papermill_command(notebook, output)], check=True)
    [shown] = nbformat.read(output, 4).cells[-1].outputs
    assert shown.text == "[('cupy', 1, True), ('cupy', 1, True)] 2\n"
