"""Real libraries, on hosts that are network namespaces."""

import json
import subprocess

import pytest

import pool
from pool._doctor.bench import benchmark
from tests.doctor.network.cases import findings, routes
from tests.doctor.network.hosts import separate_hosts
from tests.doctor.network.interrupting import interrupt_bench
from tests.mpi.libraries import options_for, program

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(600), pytest.mark.usefixtures("no_pool")]

BOTH = [("within", "shared-memory", [], "confirmed"), ("between", "tcp", ["wire0"], "confirmed")]


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    with separate_hosts(tmp_path_factory.mktemp("hosts")) as made:
        yield made


@pytest.mark.parametrize(
    ("library", "vendor", "launcher"),
    [
        ("mpich", "MPICH", "hydra"),
        ("openmpi", "Open MPI", "openmpi"),
        ("intel", "Intel MPI", "intel"),
    ],
)
def test_shared_memory_and_tcp_are_told_apart(hosts, library, vendor, launcher):
    with pool.open(workers=3, **hosts.options("alpha:2,beta:1"), **options_for(library)) as p:
        told = p.doctor("network").to_dict()
    assert routes(told) == BOTH
    assert list(findings(told)) == ["no-rdma"]
    for route in told["routes"]:
        assert route["evidence"][0].startswith(f"{vendor} reports")
        assert not any("differ" in line for line in route["evidence"])
    for worker in told["workers"]:
        assert (worker["mpi"]["vendor"], worker["mpi"]["launcher_kind"]) == (vendor, launcher)
        assert f"/{library}/lib/libmpi" in worker["mpi"]["file"]


def test_tcp_within_a_host_is_caught_and_the_bench_says_what_it_measured():
    env = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,tcp", "OMPI_MCA_btl_tcp_if_include": "lo"}
    with pool.open("local", 2, env=env, **options_for("openmpi")) as p:
        told, measured = p.doctor("network").to_dict(), p.bench(64)
    assert routes(told) == [("within", "tcp", ["lo"], "confirmed")]
    assert "OMPI_MCA_btl=self,tcp is set" in findings(told)["no-shared-memory"]["evidence"]
    assert "PingPong, workers 0 and 1, within a host, by TCP over lo" in repr(measured)
    assert measured.to_dict()["library"].startswith("Open MPI v")


def test_an_interrupted_bench_leaves_no_rank_stuck_in_mpi():
    def one_rank_never_comes():
        from pool._doctor.network.collect.channels import open_channel

        pool.spmd.barrier()
        assert pool.spmd.rank != 1, "stopped before it began"
        with open_channel(4):
            pass

    with pool.open("local", 3, **options_for("mpich")) as p:
        for loop in ("round_trips", "sums"):
            interrupt_bench(p, "_Mpi", loop)
            assert p.spmd(lambda: pool.spmd.comm.allreduce(1)).gather() == [3] * 3
        with pytest.raises(pool.SpmdError, match="stopped before it began"):
            p.spmd(one_rank_never_comes)
        assert p.spmd(lambda: pool.spmd.comm.allreduce(1)).gather() == [3] * 3


def test_a_plain_pool_with_a_slow_host_and_an_unused_port(hosts, tmp_path, monkeypatch):
    def survey_with_a_bad_link(*args, survey=benchmark._survey):
        # Far below what even a busy machine reaches, and so too slow for the rest of the test.
        hosts.run("gamma", "tc qdisc add dev wire0 root tbf rate 4mbit burst 4k limit 1m")
        try:
            return survey(*args)
        finally:
            hosts.run("gamma", "tc qdisc delete dev wire0 root")

    def pretend_port():
        from pool._doctor.network.collect import host

        host.RDMA_DEVICES = tmp_path

    (tmp_path / "mlx5_0/ports/1").mkdir(parents=True)
    (tmp_path / "mlx5_0/ports/1/state").write_text("4: ACTIVE\n")
    with pool.open(workers=4, **hosts.options("alpha:2,beta:1,gamma:1")) as p:
        p.spmd(pretend_port)
        told = p.doctor("network").to_dict()
        assert routes(told) == BOTH
        assert findings(told)["rdma-unused"]["hosts"] == ["alpha", "beta", "gamma"]

        monkeypatch.setattr(benchmark, "_survey", survey_with_a_bad_link)
        measured = p.bench("64k")
    told = measured.to_dict()
    assert [pair["hosts"] for pair in told["pairs"] if pair["slow"]] == [
        ["alpha", "gamma"],
        ["beta", "gamma"],
    ]
    assert "Every pair with gamma is slow" in repr(measured)
    assert [curve["pair"] for curve in told["ping_pong"]] == [[0, 1], [0, 2]]
    assert "An active RDMA port went unused. See %pool doctor network." in told["notes"]


def test_with_no_pool_the_installed_library_is_named():
    command = [program("openmpi", "python"), "-m", "pool", "doctor", "network", "--json"]
    [here] = json.loads(subprocess.check_output(command))["workers"]
    assert (here["mpi"]["vendor"], here["mpi"]["launcher_kind"]) == ("Open MPI", "openmpi")
