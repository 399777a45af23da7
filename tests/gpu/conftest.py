"""These need CuPy, and a GPU or its stand-in: `make test-gpu`, or `make test-cupy`."""

import importlib.util
import os
import sys

import pytest

import pool
from tests.support import Cells

stand_in_only = pytest.mark.skipif(
    "FAKEGPU_MACHINE" not in os.environ, reason="needs the stand-in's small GPUs or its counters"
)


class NoCupy:
    def find_spec(self, name, *_):
        if name == "cupy":
            raise ModuleNotFoundError("No module named 'cupy'", name=name)


def pytest_configure(config):
    """The tests' own process is a notebook that lacks CuPy. The workers and the kernels have it."""
    config.has_cupy = importlib.util.find_spec("cupy") is not None
    sys.meta_path.insert(0, NoCupy())


@pytest.fixture(scope="session")
def needs_gpu(pytestconfig):
    if not pytestconfig.has_cupy or not pool.gpu_count():
        pytest.skip("needs CuPy and a GPU")


@pytest.fixture
def needs_two_gpus(needs_gpu):
    if pool.gpu_count() != 2:
        pytest.skip("needs two GPUs")


@pytest.fixture
def gpu_pool(needs_gpu, shared_pool):
    """Three workers that share this host's GPUs."""
    return shared_pool(3)


@pytest.fixture
def gpu_cells(gpu_pool):
    made = Cells(gpu_pool)
    yield made
    made.clear()
