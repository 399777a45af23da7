"""Faults that take root to stage: a cut network, a memory limit, a full /dev/shm. And 3 GB."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

import pool
from tests.cluster.commands import ask
from tests.support import Cells, until

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("slurm", "no_pool")]


@pytest.fixture
def far_python(tmp_path):
    """A Python that, on node2, runs in a second network namespace at the end of `pool-near`."""
    with subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE) as holder:
        far = f"/proc/{holder.pid}/ns/net"
        until(lambda: os.readlink(far) != os.readlink("/proc/self/ns/net"), "the namespace")
        ask(*f"ip link add pool-near type veth peer name pool-far netns {holder.pid}".split())
        for enter, name, address in [("", "near", 1), (f"nsenter --net={far}", "far", 2)]:
            ask(*f"{enter} ip address add 10.77.0.{address}/24 dev pool-{name}".split())
            ask(*f"{enter} ip link set pool-{name} up".split())
        ask("nsenter", f"--net={far}", "ip", "link", "set", "lo", "up")
        python = tmp_path / "python"
        python.write_text(
            f'#!/bin/sh\n[ "$SLURMD_NODENAME" = node2 ] && enter="nsenter --net={far}"\n'
            f'exec $enter {sys.executable} "$@"\n'
        )
        python.chmod(0o755)
        yield str(python)
        ask("ip", "link", "delete", "pool-near")


def test_another_host_finds_the_notebook_and_is_reported_when_cut_off(far_python, monkeypatch):
    monkeypatch.setenv("_POOL_SILENCE_SECONDS", "8")  # a busy machine's pauses are far shorter
    with pool.open("slurm", 4, nodes=2, python=far_python) as p:
        cells = Cells(p)
        cells["data"] = np.ones(1_000_000)
        cells("import os\nnet = os.readlink('/proc/self/ns/net'); total = spmd.plus(data)")
        assert len(set(cells["net"])) == 2
        assert cells["total"][3].sum() == 4_000_000
        with pytest.raises(
            pool.WorkerLostError, match=r"workers 2-3 on node2.*unreachable"
        ) as caught:
            cells("spmd.rank or os.system('ip link set pool-near down')\nspmd.barrier()")
        assert list(caught.value.reasons) == [2, 3]
        assert "silent for 8 s" in str(caught.value)
        assert cells["total"][1].sum() == 4_000_000
        with pytest.raises(pool.WorkerLostError, match="No replacement can start there"):
            p.repair()


def test_a_host_that_cannot_reach_the_notebook_says_what_it_tried(far_python):
    with pytest.raises(pool.StartError, match=r"(?s)cannot reach.*127\.0\.0\.1.*interface"):
        pool.open("slurm", 2, nodes=2, python=far_python, interface="lo")


def test_out_of_memory_is_named():
    own = next(line for line in Path("/proc/self/cgroup").read_text().split() if ":memory:" in line)
    group = Path(f"/sys/fs/cgroup/memory{own.split(':')[2]}") / f"pool-test-{os.getpid()}"
    group.mkdir()
    try:
        (group / "memory.limit_in_bytes").write_text("100M")
        (group / "memory.swappiness").write_text("0")
        with pool.open("local", 2) as p:
            (group / "cgroup.procs").write_text(str(p.spmd(os.getpid)[1]))
            with pytest.raises(pool.WorkerLostError, match=r"worker 1 .*ran out of memory"):
                p.spmd(lambda: np.ones(50_000_000).sum())
    finally:
        group.rmdir()


def test_a_full_dev_shm_loses_nothing():
    program = """
import numpy as np, pool
data = np.arange(5_000_000)
with pool.open("local", 2) as p:
    p.run_cell("total = spmd.plus(data)")
    assert np.array_equal(total[1], 2 * data)
"""
    fill = (
        'mount -t tmpfs -o size=4k none /dev/shm && head -c 4096 /dev/zero >/dev/shm/full && "$@"'
    )
    subprocess.run(
        ["unshare", "--mount", "sh", "-c", fill, "sh", sys.executable, "-c", program], check=True
    )


@pytest.mark.timeout(400)
@pytest.mark.parametrize("where", [{"profile": "local"}, {"profile": "slurm", "nodes": 2}])
def test_three_gigabytes_cross_intact(where):
    assert psutil.virtual_memory().available > 7e9, "this test needs 7 GB of memory"
    with pool.open(workers=2, **where) as p:
        cells = Cells(p)
        # Zero pages cost the sender no memory; the marks show any piece out of place.
        cells("""
            import numpy as np, xxhash
            if spmd.rank == 0:
                array = np.zeros(3_000_000_000, np.uint8)
                array[::30_000_001] = np.arange(1, 101)
                spmd.send(array, 1)
            else:
                array = spmd.receive()
            digest = xxhash.xxh3_64_hexdigest(array)
            size, marks = array.size, np.count_nonzero(array)
        """)
        assert (cells["size"], cells["marks"]) == ([3_000_000_000] * 2, [100, 100])
        assert len(set(cells["digest"])) == 1
