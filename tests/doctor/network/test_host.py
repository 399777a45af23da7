"""Reading a host's counters."""

import socket
import sys

import pytest

from pool._doctor.network.collect import host
from pool._doctor.network.collect.side_jobs import run_briefly
from pool._doctor.network.facts import Port


def test_ports_are_read_as_the_kernel_lays_them_out(tmp_path, monkeypatch):
    files = {
        "mlx5_0/ports/1/state": "4: ACTIVE",
        "mlx5_0/ports/1/link_layer": "InfiniBand",
        "mlx5_0/ports/1/rate": "200 Gb/sec (4X HDR)",
        "mlx5_0/ports/1/counters/port_rcv_data": "1000",
        "mlx5_0/ports/2/state": "1: DOWN",
        "mlx5_0/ports/2/counters/port_rcv_data": "N/A (no PMA)",
        "mlx5_0/device/net/ib0/dev_port": "0",
        "mlx5_0/device/net/ib1/dev_port": "1",
        "roce/ports/1/state": "ACTIVE",
        "roce/ports/1/gid_attrs/ndevs/0": "eth2",
        "roce/ports/1/gid_attrs/ndevs/1/unreadable": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(host, "RDMA_DEVICES", tmp_path)
    assert host.rdma_ports() == (
        Port("mlx5_0:1", "ACTIVE", "InfiniBand", "200 Gb/sec (4X HDR)", ("ib0",)),
        Port("mlx5_0:2", "DOWN", interfaces=("ib1",)),
        Port("roce:1", "ACTIVE", interfaces=("eth2",)),
    )
    before = host.read_counters()
    (tmp_path / "mlx5_0/ports/1/counters/port_rcv_data").write_text("1250\n")
    assert host.received_between(before, host.read_counters()).ports == {"mlx5_0:1": 1000}


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not count by socket")
def test_a_process_counts_what_its_own_sockets_received():
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()) as sender,
        server.accept()[0] as receiver,
    ):
        sender.sendall(b"x")
        receiver.recv(1)
        before = host.read_counters()
        sender.sendall(bytes(30_000))
        receiver.recv(30_000, socket.MSG_WAITALL)
        after = host.read_counters()
        key = (receiver.fileno(), "127.0.0.1", "127.0.0.1")
    assert after.connections[key] - before.connections[key] == 30_000
    assert list(host.received_between(before, after).sockets) == ["lo"]


def test_only_listed_variables_are_reported(monkeypatch):
    monkeypatch.setenv("UCX_TLS", "tcp")
    monkeypatch.setenv("OMPI_MCA_secret_key", "hunter2")
    described = host.describe("here")
    assert described.settings["UCX_TLS"] == "tcp" and "hunter2" not in repr(described)


def test_a_job_that_hangs_or_is_missing_is_a_result():
    assert run_briefly([sys.executable, "-c", "import time; time.sleep(600)"], 0.1)[0] is None
    assert run_briefly([sys.executable, "-c", "raise SystemExit('no')"], 60) == (1, "no\n")
    assert "could not start" in run_briefly(["/no/such/mpiexec"], 1)[1]
