"""What a pool does on every scheduler. Each check takes a `Site` and runs real workers.

@pytest.mark.parametrize("check", CHECKS)
def test_conformance(check):
    check(Site("name", ...))
"""

import os
import re
import subprocess
import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import psutil
import pytest

import pool
from tests.support import Cells, is_running, until

PATIENCE = 60


@dataclass(frozen=True)
class Site:
    """One scheduler. The callables use its own commands, and never the product's code."""

    profile: str
    title: str  # as in "Slurm job 17"
    jobs: Callable[[], Collection[str]]  # the ids of the jobs that have not ended
    cancel: Callable[[str], object]
    options: Mapping[str, object] = field(default_factory=dict)  # for every pool
    spread: Mapping[str, object] = field(default_factory=dict)  # four workers on two nodes
    # Under gpuhost.sh, a job that asks for one GPU is confined to it, or only has it counted.
    gpus: Literal["confined", "counted", "refused"] = "confined"
    # Within this context a pool of one worker stays queued. None where there is no queue.
    full: Callable[[], AbstractContextManager] | None = None
    priority: Callable[[str], int] | None = None  # a job's own number
    lowered: tuple[int, int] = (0, 0)  # the numbers of below-normal and lowest
    failing: Mapping[str, object] = field(  # must print "no licence left" and fail
        default_factory=lambda: {"setup": ["printf 'no %s left\\n' licence >&2", "false"]}
    )
    cancelled: str = "cancel"  # a pattern for the reason of a job cancelled from outside

    def open(self, workers, **options):
        return pool.open(self.profile, workers, **{**self.options, **options})


def command(*words):
    """`pool ...` in a terminal."""
    line = [sys.executable, "-m", "pool", *words]
    return subprocess.run(line, capture_output=True, text=True, timeout=PATIENCE)


def processes_of(p):
    """The workers and their supervisors. Every testbed's nodes are this host."""
    workers = [psutil.Process(pid) for pid in p.spmd(os.getpid)]
    above = {parent for worker in workers for parent in worker.parents()}
    return {*workers, *(parent for parent in above if "pool._node" in parent.cmdline())}


def assert_gone(site, job, processes):
    until(lambda: job not in site.jobs(), "the job to leave the queue", PATIENCE)
    until(lambda: not any(map(is_running, processes)), "the job's processes to end", PATIENCE)


def workers_communicate_and_close_leaves_nothing(site):
    text = 'it\'s "a" $HOME $(id) `id` 100% é'
    with site.open(4, env={"AWKWARD": text}, **site.spread) as p:
        job, processes, cells = p.job.id, processes_of(p), Cells(p)
        assert job in site.jobs()
        assert len(processes) > 4
        cells["data"] = np.arange(200_000)
        cells("""
            import os
            right, left = (spmd.rank + 1) % spmd.size, (spmd.rank - 1) % spmd.size
            passed = int(spmd.send_receive(data + spmd.rank, right, left)[-1])
            total, text = spmd.plus(spmd.rank), os.environ["AWKWARD"]
        """)
        assert cells["passed"] == [199_999 + rank for rank in (3, 0, 1, 2)]
        assert cells["total"] == [6] * 4
        assert cells["text"] == [text] * 4
        if site.spread:
            supervisors = [q for q in processes if q.parent() not in processes]
            assert len(supervisors) >= 2
        shown = " ".join(
            " ".join(q.info["cmdline"] or ()) for q in psutil.process_iter(["cmdline"])
        )
        assert not any(key in shown for key in p._session.record.keys)
    assert_gone(site, job, processes)


def gpus_are_granted_and_the_doctor_explains_the_rest(site):
    if site.gpus == "refused":
        with pytest.raises(pool.ConfigError, match="--gpus-per-node"):
            site.open(2, gpus_per_node=1)
        return
    with site.open(2, gpus_per_node=1) as p:
        counts = Cells(p).values("spmd.gpu_count()")
        if site.gpus == "counted":
            assert min(counts) >= 1
            return
        assert counts == [1, 1]
        for worker in p.doctor().to_dict()["workers"]:
            assert (worker["physical"], worker["usable"]) == (2, 1)
            (finding,) = (found for found in worker["findings"] if found["gpus"])
            assert re.search(f"{site.title} job.* was granted 1 GPU", finding["summary"]), finding
            assert "--gpus-per-node 2" in finding["fix"]


def priority_and_hold_reach_the_scheduler(site):
    if site.full is None:
        with site.open(1) as p, pytest.raises(pool.SchedulerError, match="cannot be held"):
            p.job.hold()
        return
    with site.full():
        p = site.open(1, priority="BelowNormal", name="waiting", wait=False)
        job = p.job.id
        assert (p.job.priority, site.priority(job)) == ("below-normal", site.lowered[0])
        assert "lowest" in p.job.priorities().choices
        until(lambda: p.job.state == "queued" and p.job.reason, "a reason to wait", PATIENCE)

        done = command("priority", "waiting", "LOWEST")
        assert "has priority lowest" in done.stdout, done.stderr
        assert (p.job.priority, site.priority(job)) == ("lowest", site.lowered[1])
        with pytest.raises(pool.ConfigError, match="out of range"):
            p.job.priority = 10**12
        p.job.hold()
        assert p.job.state == "held"
    with p:
        p.job.release()
        p.wait()
        with pytest.raises(pool.SchedulerError, match="has started"):
            p.job.hold()
        assert p.spmd(lambda: 1) == [1]


def a_cancel_from_outside_is_reported(site):
    with site.open(2) as p:
        job, processes = p.job.id, processes_of(p)
        site.cancel(job)
        # On a busy machine, the scheduler's signal can arrive long before its explanation.
        with pytest.raises(pool.PoolError, match=f"{site.cancelled}|SIGTERM") as caught:
            Cells(p)("import time; time.sleep(100)")
        assert caught.type in (pool.WorkerLostError, pool.PoolClosedError)
        assert_gone(site, job, processes)


def a_failing_start_brings_the_log_back(site):
    before = set(site.jobs())
    with pytest.raises(pool.StartError, match="no licence left"):
        site.open(2, **site.failing)
    assert pool.current() is None
    until(lambda: set(site.jobs()) <= before, "the job to leave the queue", PATIENCE)


CHECKS = (
    workers_communicate_and_close_leaves_nothing,
    gpus_are_granted_and_the_doctor_explains_the_rest,
    priority_and_hold_reach_the_scheduler,
    a_cancel_from_outside_is_reported,
    a_failing_start_brings_the_log_back,
)


def lowering_a_pool_lets_a_later_one_start_first(site, whole):
    """For real schedulers, as an ordinary user. `whole` are options that take the whole cluster."""
    try:
        with site.full():
            earlier = site.open(name="earlier", keep=True, wait=False, **whole)
            job = earlier.job.id
            earlier.detach()
            later = site.open(name="later", wait=False, **whole)
            assert int(job) < int(later.job.id)
            done = command("priority", "earlier", "below-normal")
            assert done.returncode == 0, done.stderr
        until(lambda: later.state == "open", "the later pool to start", PATIENCE)
        assert job in site.jobs()
        with pytest.raises(pool.SchedulerError, match="It has started"):
            later.job.priority = "lowest"
    finally:
        command("close", "earlier")
        command("close", "later")
