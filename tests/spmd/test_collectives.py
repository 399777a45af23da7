import pytest
from hypothesis import given, settings

from tests.spmd import conformance


@settings(max_examples=120)
@given(case=conformance.cases)
def test_collectives_match_their_serial_meaning(shared_pool, case):
    conformance.check(shared_pool(7), case)


@pytest.mark.parametrize("size", range(1, 8))
@pytest.mark.parametrize("layout", conformance.LAYOUTS)
def test_each_size_with_each_layout(shared_pool, size, layout):
    root = None if size % 2 else size - 1
    case = {
        "size": size,
        "root": root,
        "layout": layout,
        "length": 50_000,
        "dtype": "f8",
        "seed": 1,
    }
    conformance.check(shared_pool(7), case)


@pytest.mark.parametrize("layout", conformance.LAYOUTS)
def test_outside_a_block_they_act_as_one_worker(layout):
    case = {"root": 0, "layout": layout, "length": 5, "dtype": "i8", "seed": 0}
    assert conformance.run(case) == []
