"""A notebook that has CuPy itself."""

import pytest

from tests.support import Kernel


@pytest.fixture(scope="module")
def notebook(needs_gpu, tmp_path_factory):
    with Kernel(tmp_path_factory.mktemp("cupy")) as kernel:
        kernel.run("%load_ext pool\n%pool open 2\nimport cupy, numpy as np\np = pool.current()")
        yield kernel


START = """
total, rows, grid = cupy.zeros(2), cupy.zeros((4, 2)), cupy.arange(8.0).reshape(4, 2)
stats, count = {"sum": cupy.zeros(2)}, 0
"""
LOOPS = [
    "total += cupy.ones(2); rows[i] = cupy.ones(2) * i",
    "total = cupy.maximum(total, grid[i]); count += 1",
    "grid[i] = grid[i] * 2 + len(grid); rows[3 - i, 1] += grid[i].sum()",
    "stats['sum'] += grid[i]",
    "cupy.negative(grid[i], out=grid[i])",
]
OUTCOME = "[(type(a).__module__, a.tolist()) for a in (total, rows, grid, stats['sum'])], count"


@pytest.mark.parametrize("body", LOOPS)
def test_parfor_with_cupy_outputs_is_the_serial_loop(notebook, body):
    outcomes = []
    for magic in "", "%%parfor\n":
        notebook.run(START)
        assert "Warning" not in notebook.run(f"{magic}for i in range(4):\n    {body}").text
        outcomes.append(notebook.value(OUTCOME))
    assert outcomes[0] == outcomes[1]


def test_parfor_refuses_outputs_that_share_gpu_memory(notebook):
    notebook.run(START + "shifted = grid[1:]")
    reply = notebook.attempt("%%parfor\nfor i in range(3):\n    grid[i] = shifted[i] + grid[i]")
    assert "shares its data" in reply.traceback


def test_other_loops_give_numpy(notebook):
    notebook.run("total = 0")
    notebook.run("%%parfor\nfor i in range(4):\n    total += cupy.ones(2)")
    assert notebook.value("type(total).__module__, total.tolist()") == ("numpy", [4, 4])


def test_cupys_own_functions_in_dask(notebook):
    notebook.run("root = (p.ones(4, 'f4') * 4).map_blocks(cupy.sqrt)")
    assert notebook.value("str(root.dtype), root.compute().tolist()") == ("float32", [2] * 4)
    assert "inference failed" in notebook.attempt("p.ones(4).map_blocks(lambda b: b.no)").traceback


def test_the_dask_client_carries_cupy_arrays(notebook):
    notebook.run("client = p.dask(); sent = client.scatter([cupy.arange(3), {'a': cupy.ones(2)}])")
    kinds = "client.submit(lambda s: [type(v).__module__ for v in (s[0], s[1]['a'])], sent)"
    assert notebook.value(f"{kinds}.result(), sent[0].result().tolist()") == (
        ["cupy"] * 2,
        [0, 1, 2],
    )
    made = "[(type(v).__module__, v.tolist()) for v in client.run(cupy.arange, 2).values()]"
    assert notebook.value(made) == [("numpy", [0, 1])] * 2
