"""The example about missing GPUs, under real Slurm on a host with two stand-in GPUs."""

import re

import nbformat
import pytest

from tests.cluster.conftest import slurm  # noqa: F401
from tests.notebooks import QUICKSTART, shown_by

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("slurm"), pytest.mark.timeout(300)]


def anywhere(report):
    return re.sub(r"job \d+|node\d", "", report)


def test_missing_gpus_are_explained_as_the_text_says_and_come_back(example):
    cells = example("missing-gpus")
    alone, in_job, masked = (text for source, text in cells if source == "%pool doctor")
    assert alone.endswith("can use 2 of 2 GPUs.")
    assert shown_by(cells, "%%spmd") == "[0-1] GPUs: 1\n"

    notebook = nbformat.read(QUICKSTART.with_name("missing-gpus.ipynb"), 4)
    promised = re.search(r"(?s)```text\n(.*?)```", "".join(c.source for c in notebook.cells))[1]
    assert anywhere(in_job).startswith(anywhere(promised))

    defaults = re.findall(r"(?m)^\d .* 2 of 2 +NVIDIA (\w+)", shown_by(cells, "%pool gpus"))
    assert defaults == ["A100", "RTX"]
    assert "CUDA_VISIBLE_DEVICES leaves it out (confirmed, cvd-subset)" in masked
    assert "set by the pool's env option" in masked
