"""Facts made up for hardware that the tests do not have."""

from pathlib import Path

from pool._doctor.network.facts import (
    Host,
    Interface,
    Library,
    NetworkSnapshot,
    NetworkWorker,
    Port,
    Received,
    SideJob,
    Transfer,
)
from pool._doctor.network.report import NetworkReport

VOLUME = 8 * 2**20
MPICH = Library("MPICH", "MPICH 5.0.2", "/opt/lib/libmpi.so.12", "mpiexec", "hydra", "Hydra 5.0.2")
PORT = Port("mlx5_0:1", "ACTIVE", "InfiniBand", "200 Gb/sec (4X HDR)", ("ib0",))
UCX_RDMA = "UCX  INFO    ucp_context_0 inter-node cfg#1 tag(rc_mlx5/mlx5_0:1 tcp/ib0)"


def output(name):
    """What a real library printed. Only folders' and hosts' names were changed."""
    return (Path(__file__).parent / "outputs" / f"{name}.txt").read_text()


def host(name, number, speeds=(("eth0", 1000),), **facts):
    interfaces = [Interface("lo", ("127.0.0.1/8",), loopback=True)]
    for network, (interface, megabits) in enumerate(speeds):
        interfaces.append(Interface(interface, (f"10.{network}.0.{number}/24",), megabits))
    return Host(**{"name": name, "machine": name, "interfaces": tuple(interfaces)} | facts)


def two_hosts(**facts):
    return host("a", 1, **facts), host("b", 2, **facts)


def over_tcp(interface="eth0", **ports):
    return Received({"lo": 900, interface: VOLUME + 9000}, ports, {interface: VOLUME + 100})


def over_rdma(**more):
    return Received({"eth0": 500}, {PORT.name: VOLUME + 40_000, **more}, {"eth0": 200})


def over_nothing():
    return Received({"lo": 700, "eth0": 500}, {}, {"lo": 200})


def visit(hosts, received, said=None, library=MPICH, status=0, **facts):
    """Two workers, on the one or two hosts."""
    first, last = hosts[0], hosts[-1]
    workers = tuple(
        NetworkWorker(
            rank, at.name, at.interfaces[1].addresses[0].partition("/")[0], library=library
        )
        for rank, at in enumerate((first, last))
    )
    if said is not None:
        facts["side_job"] = SideJob(library.vendor, {"UCX_LOG_LEVEL": "info"}, status, said)
    transfer = Transfer((0, 1), VOLUME, (received, received))
    return NetworkSnapshot({at.name: at for at in hosts}, workers, (transfer,), **facts)


def open_line(**changes):
    flags = (f"--{key} {value}".removesuffix(" True") for key, value in changes.items())
    return " ".join(["%pool open slurm 2", *flags])


def told(facts):
    return NetworkReport(facts, open_line).to_dict()


def routes(report):
    return [(r["kind"], r["transport"], r["via"], r["confidence"]) for r in report["routes"]]


def findings(report):
    return {finding["cause"]: finding for finding in report["findings"]}
