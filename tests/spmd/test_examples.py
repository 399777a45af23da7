import pytest

from tests.spmd.examples import EXAMPLES


@pytest.mark.parametrize("example", EXAMPLES)
def test_on_a_local_pool(cells, example):
    example(cells)
