import os

import psutil
import pytest

import pool
from tests.schedulers.conformance.suite import command


@pytest.mark.skipif(not psutil.LINUX or os.nice(0) > 10, reason="needs Linux, and room to go down")
def test_priority_reaches_every_thread_of_every_worker(no_pool):
    def niceness_of_threads():
        return {os.getpriority(os.PRIO_PROCESS, thread.id) for thread in psutil.Process().threads()}

    with pool.open("local", 2, priority="Below Normal") as p:
        assert p.job.priority == "below-normal"
        assert p.spmd(niceness_of_threads) == [{10}] * 2
        p.job.priority = 12
        assert p.job.priority == 12
        assert "has priority lowest (nice 19)" in command("priority", "lowest").stdout
        assert p.spmd(niceness_of_threads) == [{19}] * 2
        with pytest.raises(pool.ConfigError, match="Use lowest, below-normal"):
            p.job.priority = "urgent"
        with pytest.raises(pool.SchedulerError, match="cannot be held"):
            p.job.hold()
    with pytest.raises(pool.PoolClosedError):
        p.job.priorities()
