import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pool._transport import shared_memory


@given(st.lists(st.integers(0, 30_000), max_size=5))
def test_buffers_survive_being_cut_into_stripes(sizes):
    buffers = [np.random.default_rng(size).bytes(size) for size in [1, *sizes]]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shared_memory, "_STRIPE_BYTES", 5000)
        patch.setattr("os.sched_getaffinity", lambda _: range(4))
        segment = shared_memory.Segment([memoryview(buffer) for buffer in buffers])
    first, second = segment.handle.attach(), segment.handle.attach()
    segment.close()
    for buffer in first:
        buffer[:] = bytes(len(buffer))
    assert [bytes(buffer) for buffer in second] == buffers
    with pytest.raises(FileNotFoundError):
        segment.handle.attach()
