"""A short soak, and proof that each of its checks can fail. `make soak` runs the long one."""

import pytest

from tests.soak.driver import Soak, SoakFailure
from tests.soak.steps import Step
from tests.support import Kernel

pytestmark = pytest.mark.slow

LEAK = """
import subprocess, threading
from pool._transport.shared_memory import Segment
vars(os).setdefault("leaked", []).append([
    np.ones(3_000_000),
    threading.Thread(target=threading.Event().wait, daemon=True).start(),
    Segment([memoryview(b"shared")]),
    [os.pipe() for _ in range(10)],
    subprocess.Popen(["true"]),
])
"""


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    with Kernel(tmp_path_factory.mktemp("soak")) as started:
        yield started


@pytest.mark.timeout(900)
def test_a_short_soak(kernel):
    soak = Soak(kernel, seed=1, fault_rate=0.4)
    soak.run(cells=110, cycles=2)
    assert soak.counts["kills"] and soak.counts["interrupts"]


@pytest.mark.timeout(300)
def test_growth_is_noticed(kernel):
    soak = Soak(kernel, seed=1)
    soak.rest_seconds = 0
    soak.open()
    soak.measure_open_pool()
    soak.must(LEAK)
    soak.must(f"%%spmd --ranks 1\n{LEAK}")
    soak.measure_open_pool()
    with pytest.raises(SoakFailure) as caught:
        soak.check_growth()
    for process in ("kernel", "worker 1"):
        for gauge in ("memory", "threads", "descriptors", "shared_memory", "processes"):
            assert f"{process}: {gauge} grew" in str(caught.value)
    assert "worker 0: memory" not in str(caught.value)


def test_a_wrong_answer_or_error_is_noticed(kernel):
    soak = Soak(kernel, seed=1)
    with pytest.raises(SoakFailure, match="A wrong answer"):
        soak.step(lambda *_: Step(["print(1 + 1)"], "3\n"))
    with pytest.raises(SoakFailure, match="raised KeyError"):
        soak.step(lambda *_: Step(["{}[0]"], ""))


def test_a_hang_is_noticed(kernel):
    soak = Soak(kernel, seed=1)
    soak.hang_seconds = 0.3
    with pytest.raises(SoakFailure, match="A hang"):
        soak.step(lambda *_: Step(["while True: time.sleep(0.01)"], ""))
    kernel.manager.interrupt_kernel()
