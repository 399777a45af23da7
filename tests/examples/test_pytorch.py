"""Real PyTorch, which only the testbed installs (tests/testbed/prepare-torch.sh)."""

import re

import pytest

from tests.cluster.test_torch import LIBRARY
from tests.notebooks import shown_by

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(300)]


def test_each_worker_learns_the_half_that_it_never_saw(example, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(LIBRARY))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # the testbed's GPUs cannot compute
    cells = example("pytorch")
    losses = re.findall(r"\[0-1\] step \d+: loss (\S+)", shown_by(cells, "%%spmd\nfor step"))
    assert len(losses) == 4 and float(losses[-1]) < float(losses[0]) / 100
    verdict = shown_by(cells, "print(")
    assert "models agree: True" in verdict
    assert float(verdict.split()[-1]) < 0.05


@pytest.mark.skipif(not (LIBRARY.parent / ".model").exists(), reason="the model was not downloaded")
def test_the_model_is_loaded_once_on_each_worker(example, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(LIBRARY))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("HF_HOME", str(LIBRARY.parent / "models"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")  # the testbed has no network
    cells = example("embeddings")
    shown = "".join(text for _, text in cells)
    assert re.findall(r".*loading the model", shown) == ["[0-1] loading the model"]
    assert "(8, 384)" in shown and "PoolWarning" not in shown
    assert re.search(r"bread\? -> Knead.*\n.*tonight\? -> A comet", shown_by(cells, "questions ="))
