"""The suites of tests/spmd, with MPI as the transport."""

import shlex

import pytest
from hypothesis import given, settings

import pool
from tests.cluster.commands import ask
from tests.mpi.libraries import options_for, program
from tests.spmd import conformance
from tests.spmd.examples import EXAMPLES
from tests.spmd.test_messages import (  # noqa: F401
    test_a_deadlock_is_found_while_others_compute_and_they_are_not_accused,
    test_a_message_never_reaches_a_later_block,
    test_deadlocks_say_who_waits_for_whom,
    test_more_large_messages_in_flight_than_segments,
    test_operands_that_differ_in_shape_or_kind,
    test_order_tags_and_probe,
    test_send_takes_a_snapshot_and_never_blocks,
    test_slow_ranks_are_no_deadlock_and_waiting_takes_no_cpu,
)
from tests.support import Cells

pytestmark = pytest.mark.cluster


def check_collectives(p, examples):
    @settings(max_examples=examples)
    @given(case=conformance.cases)
    def check(case):
        conformance.check(p, case)

    check()
    for size, root in [(2, None), (3, 1), (7, None)]:  # long enough for reduce-scatter
        case = {"layout": "fortran", "length": 50_001, "dtype": "f8", "seed": 1}
        conformance.check(p, case | {"size": size, "root": root})


def test_matlabs_examples(cells):
    for example in EXAMPLES:
        example(cells)
        cells.clear()


def test_collectives_match_their_serial_meaning(shared_pool, library):
    check_collectives(shared_pool(7, **options_for(library)), 60)


@pytest.fixture
def apart_for_open_mpi(tmp_path):
    """Options for nodes that share a machine: it wants two host names, and more than loopback."""
    python = tmp_path / "python"
    script = f'hostname "$SLURMD_NODENAME"; exec {program("openmpi", "python")} "$@"'
    python.write_text(f'#!/bin/sh\nexec unshare --uts sh -c {shlex.quote(script)} sh "$@"\n')
    python.chmod(0o755)
    ask("ip", "link", "add", "pool-wire", "type", "veth", "peer", "name", "pool-wire-end")
    ask("ip", "address", "add", "10.77.0.1/24", "dev", "pool-wire")
    for end in ("pool-wire", "pool-wire-end"):
        ask("ip", "link", "set", end, "up")
    yield {
        "python": str(python),
        "env": {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl_tcp_if_include": "lo"},
    }
    ask("ip", "link", "delete", "pool-wire")


@pytest.mark.usefixtures("slurm", "no_pool")
@pytest.mark.parametrize(
    ("name", "launcher"),
    [("mpich", None), ("openmpi", None), ("intel", None), ("mpich", "srun --mpi=pmi2")],
)
def test_across_two_slurm_nodes(name, launcher, request):
    options = options_for(name) | {"mpi_launcher": launcher, "gpus_per_node": 1}
    if name == "openmpi":
        options |= request.getfixturevalue("apart_for_open_mpi")
    if launcher:  # Slurm's PMI-2 cuts off UCX's longer addresses
        options["env"] = {"MPIR_CVAR_CH4_NETMOD": "ofi"}
    with pool.open("slurm", 7, nodes=2, **options) as p:
        check_collectives(p, 15)
        cells = Cells(p)
        cells("import os; from mpi4py import MPI")
        nodes = ["node1"] * 4 + ["node2"] * 3
        assert cells.values("spmd.comm.allgather(spmd.host)") == [nodes] * 7
        assert cells.values("MPI.COMM_WORLD.rank") == list(range(7))
        neighbours = "spmd.comm.Split_type(MPI.COMM_TYPE_SHARED).size"
        assert cells.values(neighbours) == [4] * 4 + [3] * 3
        assert cells.values("os.environ['SLURMD_NODENAME']") == nodes
        # Each rank runs within its own node's share of the job.
        groups = cells.values("open('/proc/self/cgroup').read()")
        assert all(f"slurm_{node}" in own for node, own in zip(nodes, groups, strict=True))
        assert cells.values("spmd.gpu_count()") == [1] * 7
        if name == "mpich":
            job = p.job.id
            p.restart()
            assert (cells.values("spmd.comm.allreduce(1)"), p.job.id) == ([7] * 7, job)
