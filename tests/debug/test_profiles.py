"""`%prun` in a block, and `--prun`."""

import re

import pytest


def row(text, function):
    return re.split(r"\s{2,}", next(x for x in text.splitlines() if x.startswith(function)).strip())


@pytest.mark.parametrize("magic", ["%prun nap(0)", "%%prun -l 9\nnap(0)"])
def test_ipythons_own_profiler_prints(notebook, magic):
    notebook.run("def nap(seconds): time.sleep(seconds)")
    assert re.search(r"(?s)function calls.*\(nap\)", notebook.run(f"%%spmd\n{magic}").text)


def test_a_blocks_table_shows_where_ranks_differ(notebook):
    notebook.run("def nap(seconds): time.sleep(seconds)")
    text = notebook.run("%%spmd --prun\nnap(0.4 * spmd.rank)\nspmd.barrier()").text
    name, calls, _, quick, slow, verdict = row(text, "nap")
    assert re.fullmatch(r"nap \(cell \d+, line 1\)", name)
    assert (calls, verdict) == ("2", "rank 1") and float(quick) < 0.2 < 0.39 < float(slow)
    assert row(text, "spmd.barrier")[-1] == "rank 0"
    assert "poll" not in text
    assert notebook.run("%%spmd\nnap(0)").text == ""


def test_a_loops_table_sums_its_chunks_and_survives_an_error(notebook):
    notebook.run("def nap(seconds): time.sleep(seconds)")
    text = notebook.run("%%parfor --prun\nfor i in range(30):\n    nap(0.002)").text
    assert row(text, "nap")[1] == "30"
    reply = notebook.attempt("%%spmd 1 --prun\nnap(0.01)\n1 / 0")
    assert reply.error == "SpmdError" and row(reply.text, "nap")[1] == "1"
