"""The example notebooks, on a machine with no scheduler."""

import re

import nbformat
import numpy as np
import pytest

import pool
from tests.notebooks import QUICKSTART, shown_by

NOTEBOOKS = sorted(QUICKSTART.parent.glob("*.ipynb"))
pytestmark = [pytest.mark.usefixtures("no_scheduler"), pytest.mark.timeout(300)]


def numbers(text):
    return [float(number) for number in re.findall(r"\d+\.\d*", text)]


def test_every_notebook_is_run_by_a_test():
    """The other three have theirs in tests/api/test_papermill.py and in test_pytorch.py."""
    tested = {name.split("_", 1)[1].replace("_", "-") for name in globals() if name[:5] == "test_"}
    assert {path.stem for path in NOTEBOOKS} - tested == {"quickstart", "pytorch", "embeddings"}


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebooks_are_valid_and_hold_no_output(path):
    nbformat.validate(notebook := nbformat.read(path, 4))
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)


@pytest.mark.slow
def test_heat(example):
    cells = example("heat")
    assert "(24, 95) float64" in shown_by(cells, "strip")
    assert shown_by(cells, "parallel =").endswith("to the last bit: True\n")
    assert "2 Axes" in shown_by(cells, "figure")
    # The scheme multiplies a wave by a known factor at each step, so its error is known too.
    x, steps = np.linspace(0, 1, 97), 185
    error = 0
    for height, *counts in [(1, 1, 1), (0.5, 4, 3)]:
        angles = np.pi * np.array(counts)
        factor = 1 - 4 * 0.004 / steps * 96**2 * (np.sin(angles / 192) ** 2).sum()
        gap = factor**steps - np.exp(-0.004 * (angles**2).sum())
        error += height * gap * np.outer(*np.sin(np.outer(angles, x)))
    assert float(shown_by(cells, "fade =")) == pytest.approx(abs(error).max(), rel=1e-6)


@pytest.mark.slow
def test_svd(example):
    cells = example("svd")
    assert re.fullmatch(r"\[0-3\] computing with (num|cu)py\n", shown_by(cells, "%%spmd\namounts"))
    assert "(80000, 40)" in shown_by(cells, "table =")
    assert numbers(shown_by(cells, "table =")) == [9, 6, 3, 0.1, 0.1]
    assert numbers(shown_by(cells, 'print("Agreement')) == [1, 1, 1]
    assert shown_by(cells, "expected =").count("agrees with NumPy: True") == 2


@pytest.mark.slow
def test_solve(example):
    cells = example("solve")
    assert float(shown_by(cells, "A = p.read").split()[-1]) < 1e-12
    assert shown_by(cells, "charge =") == "Agrees with the formula: True\n"


@pytest.mark.slow
def test_digits(example):
    cells = example("digits")
    assert "Warning" not in shown_by(cells, "%%parfor")
    assert len(set(re.findall(r"[\d.]+%", shown_by(cells, 'print("C')))) > 5
    winner = re.match(r"C=10?, gamma=0.001 reads ([\d.]+)%", shown_by(cells, "_, penalty"))
    assert float(winner[1]) > 98
    assert shown_by(cells, "search =") == "The same scores: True\n"


@pytest.mark.slow
def test_sweep(example):
    cells = example("sweep")
    assert shown_by(cells, "python =").count("to the last bit: True") == 3
    assert numbers(shown_by(cells, "def result_of")) == pytest.approx([4, 4], abs=0.25)


@pytest.mark.slow
def test_missing_gpus(example):
    cells, count = example("missing-gpus"), pool.gpu_count()
    assert "No scheduler was found" in shown_by(cells, "%pool open cluster")
    assert shown_by(cells, "%%spmd") == f"[0-1] GPUs: {count}\n"
    reports = [text for source, text in cells if source == "%pool doctor"]
    subjects = [report.split(" on ")[0] for report in reports]
    assert subjects == ["This process", "Workers 0-1", "Worker 0"]
    assert ("cvd-subset" in reports[2]) == (count > 1)


@pytest.mark.slow
def test_long_runs(example):
    cells = example("long-runs")
    assert "Resumed from the checkpoint" in shown_by(cells, "%%spmd\nresumed")
    assert shown_by(cells, 'print("Equal') == "Equal to the last bit: True\n"
    assert "4 workers" in shown_by(cells, "%pool resize")
    loops = shown_by(cells, "def spread")
    assert "Resumed: 100 of 100" in loops and "True After 100 steps, the spread is 10." in loops
