"""Reading the libraries' own reports."""

import pytest

from pool._doctor.network import statements
from pool._doctor.network.collect.side_jobs import ms_mpi_command
from tests.doctor.network.cases import UCX_RDMA, output

SHARED = ("WITHIN", "shared-memory")


def read(text):
    return {(said.kind.name, said.transport.id) for said in statements.read(text)}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("mpich-one-host", {SHARED}),
        ("mpich-two-hosts", {SHARED, ("BETWEEN", "tcp")}),
        ("mpich-ofi-two-hosts", {("BETWEEN", "tcp")}),  # among candidates such as shm and udp
        ("openmpi-one-host", {SHARED}),
        ("openmpi-two-hosts", {SHARED, ("BETWEEN", "tcp")}),
        ("openmpi-tcp-one-host", {("WITHIN", "tcp")}),
        ("openmpi-ucx-two-hosts", {SHARED, ("BETWEEN", "tcp")}),
        ("intel-one-host", {SHARED}),
        ("intel-two-hosts", {SHARED, ("BETWEEN", "tcp")}),
        ("intel-ofi-one-host", {("WITHIN", "tcp"), ("BETWEEN", "tcp")}),
    ],
)
def test_real_output(name, expected):
    assert read(output(name)) == expected


@pytest.mark.parametrize(
    ("line", "transport"),
    [
        (UCX_RDMA, "rdma"),
        ("inter-node cfg#2 tag(dc_mlx5/mlx5_0:1)  rma(dc_mlx5/mlx5_0:1)", "rdma"),
        ("inter-node cfg#2 tag(tcp/ib0)", "tcp"),
        ("  off-host: all connections are ucx=rc_verbs;mlx4_0:1,ud_verbs;mlx4_0:1", "rdma"),
        ("  off-host: most connections are ucx=tcp;ib0", "tcp"),
        ("  off-host: all connections are ucx", "unknown"),
        ("[0] MPI startup(): libfabric provider: verbs;ofi_rxm", "rdma"),
        ("[0] MPI startup(): libfabric provider: tcp;ofi_rxm\r", "tcp"),
        ("[0] MPI startup(): libfabric provider: netdir", "network-direct"),
        ("[0] MPI startup(): libfabric provider: mlx", "unknown"),
        ("[0] MPI startup(): libfabric provider: psm3", "unknown"),
    ],
)
def test_lines_for_other_hardware(line, transport):
    assert read(line) == {("BETWEEN", transport)}


def test_a_request_is_not_a_report():
    assert not read("UCX_* env variable: UCX_TLS=rc\n[0] MPI startup(): I_MPI_OFI_PROVIDER=verbs")


def test_ms_mpi_table_with_padded_ranks_and_windows_line_ends():
    rows = [["."] * 11 for _ in range(11)]
    for a, b, mark in [(0, 1, "+"), (1, 2, "@"), (0, 10, "S")]:
        rows[a][b] = rows[b][a] = mark
    lines = ["MPI Connectivity Table", " 0: (S)", "   0       8  "]
    lines += [f"{rank:2}:{''.join(row)}" for rank, row in enumerate(rows)]
    found = statements.ms_mpi_connections("\r\n".join([*lines, ""]), 11)
    assert [(a, b, transport.id) for a, b, transport, _ in found] == [
        (0, 1, "shared-memory"),
        (0, 10, "tcp"),
        (1, 2, "network-direct"),
    ]


def test_ms_mpi_is_asked_for_its_table_on_the_pools_hosts():
    words = ms_mpi_command("mpiexec.exe", {"a": 2, "b": 1})
    assert " ".join(words[1:10]) == "-hosts 2 a 2 b 1 -env MSMPI_CONNECTIVITY_TABLE 1"
    assert ms_mpi_command("mpiexec.exe", {"a": 2})[1:3] == ["-n", "2"]
