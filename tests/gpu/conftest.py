import importlib.util
import os

import pytest

import pool


@pytest.fixture
def gpu_pool(shared_pool):
    """Three workers on this host's real GPUs. Workers 0 and 1 are sure to have one."""
    if "FAKEGPU_MACHINE" in os.environ or not importlib.util.find_spec("cupy"):
        pytest.skip("needs CuPy and a real GPU")
    if not pool.gpu_count():
        pytest.skip("needs a GPU that CUDA can use")
    return shared_pool(3)
