"""`--save` and `pool.results`."""

import re

import pandas as pd
import pytest

import pool
from tests.batch.commands import parameterised, pool_command

pytestmark = pytest.mark.slow


def test_a_sweep_ends_as_a_data_frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parameterised(
        tmp_path / "in.ipynb",
        "rate = 1.0",
        "%load_ext pool\n%pool open 2\nloss = 1 / rate",
        "%%spmd\nranks = spmd.rank * rate",
    )
    sweep = ["--sweep", "rate", "0,2,4", "--save", "loss,ranks"]
    done = pool_command("run", "in.ipynb", "out-{rate}.ipynb", *sweep)
    name = re.search(r"Running (\S+)-1:", done.stderr)[1]
    with pytest.warns(pool.PoolWarning, match=rf"Not finished: {name}-1 \(failed\)\."):
        rows = pool.results(name)
    assert rows[:2] == [{"rate": 0}, {"rate": 2, "loss": 0.5, "ranks": [0, 2]}]
    assert pd.DataFrame(rows).set_index("rate").loss[4] == 0.25


def test_what_cannot_be_saved_is_named_and_the_rest_is_kept(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parameterised(tmp_path / "in.ipynb", "n = 1", "rows = (i for i in range(n))")
    typo = pool_command("run", "in.ipynb", "out.ipynb", "--save", "rwos")
    assert typo.returncode == 2 and "`rwos`, which is nowhere" in typo.stderr
    done = pool_command("run", "in.ipynb", "out.ipynb", "--save", "rows", "--save", "n")
    assert done.returncode == 1 and "`rows` was not saved" in done.stderr
    with pytest.warns(pool.PoolWarning):
        assert pool.results(re.search(r"in-[0-9a-f]{6}", done.stderr)[0]) == [{"n": 1}]
