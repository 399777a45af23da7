"""A short soak of pools that are opened through ssh. `make soak` runs a longer one."""

import pytest

from tests.soak.driver import Soak
from tests.soak.login import Login
from tests.soak.steps import STEPS, WITH_DASK
from tests.support import Kernel


@pytest.mark.laptop
@pytest.mark.timeout(600)
def test_a_short_soak_with_cuts(tmp_path, no_pool):
    with Kernel(tmp_path) as kernel:
        soak = Soak(kernel, seed=1, fault_rate=0.8, login=Login())
        soak.steps = {make: odds for make, odds in STEPS.items() if make not in WITH_DASK}
        soak.run(cells=170, cycles=2)
    assert soak.counts["cuts"] and soak.counts["kills"] and soak.counts["interrupts"]
