"""Pools of several of Slurm's jobs."""

import os
import signal
import threading

import psutil
import pytest

import pool
from pool import spmd
from tests.cluster.commands import ask, state_of
from tests.jobs import runs
from tests.support import until

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("slurm", "no_pool")]


@pytest.mark.timeout(400)
@pytest.mark.parametrize("work", [runs.simulate, pytest.param(runs.loop, marks=pytest.mark.trial)])
def test_work_outlasts_two_time_limits(work, tmp_path):
    runs.outlasts_two_jobs_of_slurm(work, tmp_path / "long", tmp_path / "short")


def test_a_preempted_simulation_goes_on(tmp_path):
    def preempt():
        until((tmp_path / "long" / "checkpoint.json").exists, "a checkpoint", 60)
        flags = ["--partition=urgent", "--nodes=2", "--exclusive", "--output", os.devnull]
        ask("sbatch", *flags, "--wrap", "sleep 3")

    ask("scontrol", "create", "PartitionName=urgent", "Nodes=ALL", "PriorityTier=10")
    try:
        with pool.open("slurm", 2, renew=1, seed=2) as p:
            first = p.job.id
            threading.Thread(target=preempt).start()
            found = runs.simulate(p, tmp_path / "long", 80, 0.1, every="0.5s")
            assert state_of(first) == "PREEMPTED" and "no renewal left" in repr(p)
    finally:
        ask("scontrol", "delete", "PartitionName=urgent")
    assert found == runs.uninterrupted(runs.simulate, tmp_path / "short", 80)


def test_growing_gets_gpus_of_its_own_and_a_silent_node_is_replaced():
    with pool.open("slurm", 1, gpus_per_worker=1, patience="4s") as p:
        first, kept = p.job.id, p.spmd(lambda: [1])
        p.resize(3)
        assert f"Slurm jobs {first} and {p.job.id}" in repr(p)
        owners = p._session.head.status.workers.values()
        assert len({(worker.host, worker.gpus[0].uuid) for worker in owners}) == 3
        assert p.spmd(lambda: spmd.plus(1)) == [3] * 3
        p.resize(2)

        second = p.job.id
        supervisor = psutil.Process(p.spmd(os.getppid, ranks=1)[0]).parent()
        supervisor.send_signal(signal.SIGSTOP)
        until(lambda: p.state == "degraded", "the node's loss", 30)
        assert p.repair() == [1]
        assert p.spmd(lambda: spmd.plus(1)) == [2] * 2 and kept[0] == [1]
        until(lambda: state_of(second) == "CANCELLED", "the second job's end", 30)
