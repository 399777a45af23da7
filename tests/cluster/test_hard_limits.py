"""Faults that take root to stage: a cut network, a memory limit, a full /dev/shm. And 3 GB."""

import os
import subprocess
import sys
import time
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
    with pool.open("slurm", 4, nodes=2, python=far_python, patience="8s") as p:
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
        assert "Run %pool repair, which queues a new job" in str(caught.value)
        ask("ip", "link", "set", "pool-near", "up")
        assert p.repair() == [2, 3]
        assert p.spmd(lambda: pool.spmd.plus(1)) == [4] * 4 and cells["total"].exists(1)


@pytest.mark.parametrize("seconds", [1, float(os.environ.get("TESTBED_CUT_SECONDS", 6))])
def test_a_node_whose_link_comes_back_has_lost_nothing(far_python, monkeypatch, seconds):
    monkeypatch.setenv("_POOL_SILENCE_SECONDS", "3")

    def square(i):
        if i == 20 and not os.path.exists(mark := f"{far_python}.cut"):
            Path(mark).touch()
            cut = f"ip link set pool-near down; sleep {seconds}; ip link set pool-near up"
            subprocess.Popen(["nsenter", f"--net=/proc/{here}/ns/net", "sh", "-c", cut])
        time.sleep(0.02)
        return i * i

    here = os.getpid()
    with pool.open("slurm", 4, nodes=2, python=far_python) as p:
        (cells := Cells(p))("kept = spmd.rank")
        assert p.map(square, range(200)) == [i * i for i in range(200)]
        assert cells.values("spmd.plus(kept)") == [6] * 4


def test_a_firewall_is_told_from_a_missing_route(far_python):
    ask("ip", "rule", "add", "from", "10.77.0.1", "ipproto", "tcp", "blackhole")
    try:
        with pytest.raises(pool.StartError, match=r"(?s)firewall.*--ports"):
            pool.open("slurm", 2, nodes=2, python=far_python, interface="pool-near")
    finally:
        ask("ip", "rule", "delete", "from", "10.77.0.1", "ipproto", "tcp", "blackhole")


def test_every_port_that_another_host_can_reach_is_in_the_range(far_python):
    def listening():
        ends = [end.laddr for end in psutil.net_connections() if end.status == "LISTEN"]
        return {end.port for end in ends if end.ip == "10.77.0.1"}

    with pool.open("slurm", 3, interface="pool-near", ports="21000-21015") as p:
        Cells(p)("spmd.plus(spmd.rank)")
        assert p.distribute(np.ones(9), device="cpu").sum().compute() == 9
        assert p.client[:].apply_sync(int) == [0, 0, 0]
        assert set() < listening() <= set(range(21000, 21016))
    with pytest.raises(pool.PoolError, match="21100-21101"):
        pool.open("slurm", 3, interface="pool-near", ports="21100-21101")


def test_a_wrapper_may_clean_the_environment():
    with pool.open("slurm", 4, nodes=2, wrapper="env -i WRAPPED=1", env={"OWN": "2"}) as p:
        seen = p.spmd(lambda: (os.environ["WRAPPED"], os.environ["OWN"], pool.spmd.host))
        assert seen == [("1", "2", host) for host in ("node1", "node1", "node2", "node2")]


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
