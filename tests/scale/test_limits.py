"""A pool that this host cannot hold is refused, and the size that the refusal offers works."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import until

WORK = """
import numpy as np, pool
with pool.open("local", {workers}) as p:
    p.run_cell("total = spmd.plus(big).sum(); spmd.all_to_all([0] * spmd.size);", found)
    print(found["total"][0], sum(p.map(abs, range(99))), p.ones(99, device="cpu").sum().compute())
"""


def run(prelude, workers):
    source = f"{prelude}\nfound = {{'big': __import__('numpy').ones(10**6)}}"
    command = [sys.executable, "-c", source + WORK.format(workers=workers)]
    return subprocess.run(command, capture_output=True, text=True)


def check_refusal_and_its_offer(prelude, source):
    refusal = run(prelude, 100).stderr
    assert f"{source} leaves" in refusal and "ConfigError: A pool of 100 workers needs" in refusal
    most = int(re.search(r"at most (\d+) workers", refusal)[1])
    ran = run(prelude, most)
    assert ran.stdout == f"{most * 1e6} 4851 99.0\n", ran.stderr


def test_few_open_files():
    prelude = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (64, 160))"
    check_refusal_and_its_offer(prelude, "`ulimit -n`")


def test_few_threads():
    source = """
import os, resource
from pool._client.limits import require_room
require_room(1, local=True)
resource.setrlimit(resource.RLIMIT_NPROC, (100, 100))
os.getuid() or os.setuid(54321)  # the limit does not hold for root
require_room(5, local=False)
require_room(5, local=True)
"""
    error = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True).stderr
    assert "require_room(5, local=False)" not in error
    assert "5 workers needs 100 threads, but `ulimit -u` leaves" in error


@pytest.fixture
def confined():
    """Lines that move a process into a new cgroup below this one, with a limit."""
    groups = []

    def prelude(controller, name, limit):
        lines = Path("/proc/self/cgroup").read_text().split()
        own = next(line.split(":")[2] for line in lines if f":{controller}:" in line)
        groups.append(group := Path(f"/sys/fs/cgroup/{controller}{own}/pool-test-{os.getpid()}"))
        group.mkdir()
        (group / name).write_text(limit)
        return f"import pathlib; pathlib.Path('{group}/cgroup.procs').write_text('0')"

    yield prelude
    for group in groups:
        until(lambda: not (group / "cgroup.procs").read_text(), "the cgroup to empty")  # noqa: B023
        group.rmdir()


@pytest.mark.cluster
def test_a_container_with_few_tasks(confined):
    check_refusal_and_its_offer(confined("pids", "pids.max", "125"), "pids.max")


@pytest.mark.cluster
def test_a_container_with_little_memory(confined):
    refusal = run(confined("memory", "memory.limit_in_bytes", "500M"), 100).stderr
    assert "needs 2,100 MB of memory, but the limit of this job or container leaves 524" in refusal
