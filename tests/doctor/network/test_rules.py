"""From facts to transports and findings. RDMA and MS-MPI across hosts are tested only here."""

import json
import pickle
from dataclasses import replace

import pytest

from pool._doctor.network.facts import Library, NetworkSnapshot, Port, Received, SideJob
from pool._doctor.network.report import NetworkReport
from tests.doctor.network.cases import (
    MPICH,
    PORT,
    UCX_RDMA,
    VOLUME,
    findings,
    host,
    output,
    over_nothing,
    over_rdma,
    over_tcp,
    routes,
    told,
    two_hosts,
    visit,
)

WITH_RDMA = two_hosts(ports=(PORT,))
NO_SOCKET_COUNTERS = Received({"eth0": VOLUME})


def test_rdma_is_confirmed_only_when_the_library_and_the_port_agree():
    both = told(visit(WITH_RDMA, over_rdma(), UCX_RDMA))
    assert routes(both) == [("between", "rdma", ["mlx5_0:1"], "confirmed")]
    assert not both["findings"]
    assert "8.04 MiB on RDMA port mlx5_0:1" in both["routes"][0]["evidence"][1]
    port_alone = told(visit(WITH_RDMA, over_rdma(), "libfabric provider: mlx"))
    assert routes(port_alone) == [("between", "rdma", ["mlx5_0:1"], "likely")]
    library_alone = told(visit(two_hosts(), over_nothing(), "libfabric provider: cxi"))
    assert routes(library_alone) == [("between", "rdma", [], "likely")]


def test_ip_over_infiniband_moves_the_port_and_is_still_tcp():
    hosts = two_hosts(ports=(PORT,), settings={"UCX_TLS": "tcp,sm"})
    facts = visit(hosts, over_tcp("ib0", **{PORT.name: VOLUME}), "inter-node cfg#1 tag(tcp/ib0)")
    report = told(facts)
    assert routes(report) == [("between", "tcp", ["ib0"], "confirmed")]
    [unused] = report["findings"]
    assert (unused["cause"], unused["hosts"]) == ("rdma-unused", ["a", "b"])
    assert "UCX_TLS=tcp,sm is set" in unused["evidence"]
    assert any(line.startswith("ib0 is IP on top of mlx5_0:1") for line in unused["evidence"])
    assert not NetworkReport(facts).ok
    assert "Problem: An active RDMA port went unused" in repr(NetworkReport(facts))


def test_the_workers_own_counters_outrank_a_separate_jobs_report():
    report = told(visit(WITH_RDMA, over_tcp(), UCX_RDMA))
    assert routes(report) == [("between", "tcp", ["eth0"], "confirmed")]
    assert "differ" in report["routes"][0]["evidence"][-1]


def test_a_plain_pool_is_told_to_use_mpi_for_its_rdma_port():
    report = told(visit(WITH_RDMA, over_tcp(), library=None))
    _, *cell = findings(report)["rdma-unused"]["fix"].splitlines()
    assert cell == ["%pool close", "%pool open slurm 2 --mpi"]


def test_a_fix_shows_the_values_of_transport_variables_only():
    def open_line(**_):
        return "%pool open slurm 2 --mpi --env TOKEN=hunter2"

    report = NetworkReport(visit(WITH_RDMA, over_tcp()), open_line)
    assert "\n%pool close\n%pool open slurm 2 --mpi --env TOKEN --env " in repr(report)
    assert "--env UCX_TLS=ib,sm,self" in repr(report)
    assert "hunter2" not in f"{report!r}{report._repr_html_()}{report.to_dict()}"


def test_one_host_proves_nothing_even_with_a_busy_port_and_a_request_for_verbs():
    alone = host("a", 1, ports=(PORT,), settings={"FI_PROVIDER": "verbs"})
    report = told(visit([alone], over_rdma(), output("intel-one-host"), scheduler="slurm"))
    assert routes(report) == [("within", "shared-memory", [], "confirmed")]
    [remark] = report["findings"]
    assert "proves nothing about RDMA" in remark["summary"]
    assert "%pool open slurm 2 --nodes 2 --mpi" in remark["fix"]


def test_two_names_for_one_machine_prove_nothing_either():
    report = told(visit(two_hosts(machine="same", ports=(PORT,)), over_tcp("lo"), library=None))
    assert list(findings(report)) == ["one-host"]
    assert "a and b are one machine" in report["findings"][0]["summary"]


def test_an_idle_interface_is_evidence_only_if_it_is_up():
    report = told(visit([host("a", 1)], Received({"tunl0": 0, "eth0": 0, "lo": 70}, {}, {})))
    assert report["routes"][0]["evidence"][0].endswith("70 bytes on lo, 0 bytes on eth0")


def test_another_jobs_traffic_is_not_taken_for_the_pools():
    noisy = Received({"eth0": 9 * VOLUME, "lo": 9 * VOLUME}, {}, {"lo": 100})
    assert routes(told(visit([host("a", 1)], noisy))) == [("within", "shared-memory", [], "likely")]
    noisy = Received({"eth0": 9 * VOLUME, "eth1": VOLUME}, {}, {"eth1": VOLUME})
    assert routes(told(visit(two_hosts(), noisy))) == [("between", "tcp", ["eth1"], "confirmed")]


@pytest.mark.parametrize(
    ("received", "said", "expected"),
    [
        (NO_SOCKET_COUNTERS, None, ("tcp", ["eth0"], "likely")),
        (NO_SOCKET_COUNTERS, "libfabric provider: tcp", ("tcp", ["eth0"], "confirmed")),
        (
            Received({"eth0": VOLUME}, {}, {}),
            "libfabric provider: udp",
            ("udp", ["eth0"], "confirmed"),
        ),
        (Received({"eth0": VOLUME}, {}, {}), None, ("unknown", ["eth0"], "likely")),
        (over_nothing(), None, ("unknown", [], "likely")),
        (Received({"eth1": VOLUME}, {}, {"eth0": VOLUME}), None, ("tcp", ["eth1"], "confirmed")),
    ],
)
def test_weaker_evidence(received, said, expected):
    report = told(visit(two_hosts(), received, said))
    assert routes(report) == [("between", *expected)]
    assert ("transport-unknown" in findings(report)) == (expected[0] == "unknown")


SECOND_PORT = replace(PORT, name="mlx5_1:1")
DOWN = Port("mlx5_0:1", "DOWN")


@pytest.mark.parametrize(
    ("hosts", "received", "cause", "where", "is_problem"),
    [
        (two_hosts(), over_tcp(), "no-rdma", ["a", "b"], False),
        ([WITH_RDMA[0], host("b", 2)], over_tcp(), "rdma-on-some-hosts", ["b"], True),
        ([WITH_RDMA[0], host("b", 2, ports=(DOWN,))], over_tcp(), "rdma-port-down", ["b"], True),
        (two_hosts(ports=(PORT, SECOND_PORT)), over_rdma(), "rdma-port-idle", ["a", "b"], False),
        (
            two_hosts(ports=(PORT,), lockable_bytes=65536),
            over_rdma(),
            "locked-memory",
            ["a", "b"],
            True,
        ),
    ],
)
def test_each_state_of_the_ports_has_one_finding(hosts, received, cause, where, is_problem):
    [found] = told(visit(hosts, received))["findings"]
    assert (found["cause"], found["hosts"], found["problem"]) == (cause, where, is_problem)


def test_a_faster_interface_is_offered_only_if_the_hosts_share_it():
    hosts = two_hosts(speeds=[("eth0", 1000), ("eth1", 25_000)])
    plain = findings(told(visit(hosts, over_tcp(), library=None)))
    assert plain["slow-interface"]["fix"].endswith("--interface eth1")
    mpi = findings(told(visit(hosts, over_tcp())))
    assert "--env UCX_NET_DEVICES=eth1" in mpi["slow-interface"]["fix"]
    assert "slow-interface" not in findings(told(visit(hosts, over_tcp("eth1"))))
    bridge = hosts[0].interfaces[2]  # the same address on each host
    bridged = [replace(at, interfaces=(*at.interfaces[:2], bridge)) for at in hosts]
    assert "slow-interface" not in findings(told(visit(bridged, over_tcp())))


def test_ranks_that_loaded_different_libraries_are_named():
    facts = visit(WITH_RDMA, over_rdma())
    other = replace(facts.workers[1], library=replace(MPICH, version="MPICH 4.1"))
    found = findings(told(replace(facts, workers=(facts.workers[0], other))))
    assert found["libraries-differ"]["evidence"] == ["worker 0: MPICH 5.0.2", "worker 1: MPICH 4.1"]


@pytest.mark.parametrize("status", [None, 0, 1])
def test_a_side_job_that_says_nothing_costs_only_its_evidence(status):
    report = told(visit(two_hosts(), over_tcp(), "out of slots", status=status))
    assert routes(report) == [("between", "tcp", ["eth0"], "confirmed")]
    assert ("out of slots" in findings(report)["no-own-report"]["evidence"]) == (status != 0)


@pytest.mark.parametrize("vendor", ["MPICH", "Open MPI", "Intel MPI"])
@pytest.mark.parametrize("launcher", ["hydra", "openmpi", "intel"])
def test_with_no_pool_only_a_real_mismatch_is_one(vendor, launcher):
    found = Library(vendor, vendor, "", "mpiexec", launcher, launcher)
    works = {("MPICH", "hydra"), ("MPICH", "intel"), ("Open MPI", "openmpi")}
    works |= {("Intel MPI", "hydra"), ("Intel MPI", "intel")}
    report = NetworkReport(NetworkSnapshot({"a": host("a", 1)}, installed=found))
    assert report.ok == ((vendor, launcher) in works)


def on_windows(printed, status=0, **facts):
    job = SideJob("Microsoft MPI", {}, status, printed, ("a", "a", "b"))
    hosts = two_hosts(system="win32", **facts)
    return told(visit(hosts, NO_SOCKET_COUNTERS, library=None, side_job=job))


def ms_mpi_table(mark):
    real = output("msmpi-one-rank")
    assert "\n0:.\n" in real
    return real.replace("\n0:.\n", f"\n0:.+{mark}\n1:+.{mark}\n2:{mark}{mark}.\n")


def test_network_direct_is_ms_mpis_and_not_the_pools():
    report = on_windows(ms_mpi_table("@"))
    assert [(r["of"], r["transport"], r["pairs"]) for r in report["routes"]] == [
        ("pool", "tcp", [[0, 1]]),
        ("MS-MPI", "shared-memory", [[0, 1]]),
        ("MS-MPI", "network-direct", [[0, 2], [1, 2]]),
    ]
    assert not report["findings"]


def test_ms_mpis_silent_use_of_sockets_is_told():
    [found] = on_windows(ms_mpi_table("S"))["findings"]
    assert (found["cause"], found["problem"]) == ("network-direct-unused", False)
    [found] = on_windows(ms_mpi_table("S"), settings={"MPICH_DISABLE_ND": "1"})["findings"]
    assert found["problem"] and "MPICH_DISABLE_ND=1 is set" in found["evidence"]


@pytest.mark.parametrize(
    ("printed", "cause"),
    [
        ("[ch3:nd] Could not connect via NetworkDirect to rank 2", "network-direct-failed"),
        ("Version mismatch in connection request", "libraries-differ"),
        ("Error (14001) Die Anwendung konnte nicht gestartet werden", "program-did-not-start"),
        ("unable to connect to b on port 8677, error 1722", "no-own-report"),
    ],
)
def test_ms_mpis_failures(printed, cause):
    [found] = on_windows(printed, status=1)["findings"]
    assert found["cause"] == cause and printed in found["evidence"]


def test_text_from_other_hosts_stays_text_and_a_report_outlives_its_pool():
    odd = "<script>\x1b[2J"
    hosts = [
        host(odd, 1, ports=(replace(PORT, rate=odd),), settings={"UCX_TLS": odd}),
        WITH_RDMA[1],
    ]
    facts = visit(hosts, over_tcp(odd), odd, replace(MPICH, version=odd), status=1)
    report = pickle.loads(pickle.dumps(NetworkReport(facts, lambda **_: "%pool open")))
    assert "&lt;script&gt;" in report._repr_html_() and "<script" not in report._repr_html_()
    assert "\x1b" not in repr(report) + report._repr_html_()
    assert json.loads(json.dumps(report.to_dict())) == report.to_dict()
