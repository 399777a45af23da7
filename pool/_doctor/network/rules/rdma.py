"""RDMA ports that are unused, down or absent."""

from collections.abc import Iterator

from pool._doctor.finding import Finding, Fix, Severity
from pool._doctor.network.case import NetworkCase, names_of, ports_of, settings_of
from pool._doctor.network.facts import Host, Kind, Transport
from pool._doctor.words import few, name_hosts, size

_ENOUGH_LOCKABLE_BYTES = 2**30
_RDMA_DEMANDS = {
    "Open MPI": ("OMPI_MCA_pml=ucx", "UCX_TLS=ib,sm,self"),
    "Intel MPI": ("FI_PROVIDER=verbs",),
}


def unused(case: NetworkCase) -> Iterator[Finding]:
    """Find pairs that did without RDMA.

    A pair could have used RDMA only if both its hosts have an active port.
    """
    able: dict[str, Host] = {}
    evidence = []
    routes = case.over_ip()
    for route in routes:
        for ends in map(case.snapshot.hosts_of, route.pairs):
            if all(host.active_ports for host in ends):
                able |= {host.name: host for host in ends}
                evidence.append(f"the data between them went by {route.label}")
                evidence += [
                    f"{name} is IP on top of {port.name}: the same cable, but not RDMA"
                    for port in ends[0].active_ports
                    for name in port.interfaces
                    if name in route.via
                ]
    if not able:
        return
    hosts = list(able.values())
    if not case.snapshot.uses_mpi:
        evidence.append("a pool without --mpi always uses TCP")
        fix = case.reopen(mpi=True)
    else:
        demand = _RDMA_DEMANDS.get(case.vendor, ("UCX_TLS=ib,sm,self",))
        first = "remove the settings above if they ask for TCP, or " if settings_of(hosts) else ""
        fix = (
            f"{first}load the cluster's own MPI with --setup, since one from pip may lack this "
            "adapter's driver. To make the library use RDMA or say why not, "
        ) + case.reopen(*demand)
    yield Finding(
        "rdma-unused",
        f"An active RDMA port went unused on {name_hosts(able)}",
        (*ports_of(hosts), *few(evidence), *(settings_of(hosts) if case.snapshot.uses_mpi else ())),
        fix,
        tuple(able),
        confirmed=all(route.confirmed for route in routes),
    )


def port_idle(case: NetworkCase) -> Iterator[Finding]:
    used: dict[str, set[str]] = {}
    for route in case.own_routes(Kind.BETWEEN, Transport.RDMA):
        for name in route.hosts if route.via else ():
            used.setdefault(name, set()).update(route.via)
    idle = [
        (name, port)
        for name, busy in used.items()
        for port in case.snapshot.hosts[name].active_ports
        if port.name not in busy
    ]
    if idle:
        names = tuple(dict.fromkeys(name for name, _ in idle))
        choose = case.reopen(f"UCX_NET_DEVICES={idle[0][1].name}")
        yield Finding(
            "rdma-port-idle",
            f"RDMA is in use, but another active port went unused on {name_hosts(names)}",
            few(f"{name} has {port}, which carried none" for name, port in idle),
            "nothing, if that port serves storage, or other workers nearer to it. To choose it, "
            + choose,
            names,
            severity=Severity.NOTE,
        )


def missing(case: NetworkCase) -> Iterator[Finding]:
    snapshot = case.snapshot
    hosts = case.hosts_on(case.over_ip()) if snapshot.workers else list(snapshot.hosts.values())
    hosts = [host for host in hosts if host.system == "linux"]  # elsewhere ports are not listed
    if down := [host for host in hosts if host.ports and not host.active_ports]:
        where = name_hosts(names_of(down))
        yield Finding(
            "rdma-port-down",
            f"No RDMA port is active on {where}",
            ports_of(down),
            Fix(f"ask your administrator to check the link and the subnet manager of {where}"),
            names_of(down),
        )
    if not snapshot.workers or not (bare := [host for host in hosts if not host.ports]):
        return
    where, evidence = name_hosts(names_of(bare)), ("/sys/class/infiniband lists no device there",)
    if equipped := [host for host in snapshot.hosts.values() if host.active_ports]:
        yield Finding(
            "rdma-on-some-hosts",
            f"There is no RDMA device on {where}, unlike on {name_hosts(names_of(equipped))}",
            (*evidence, *ports_of(equipped)),
            Fix("ask the scheduler for hosts that all have one, with --queue or --scheduler-args"),
            names_of(bare),
        )
    else:
        yield Finding(
            "no-rdma",
            f"There is no RDMA device on {where}, so RDMA was not an option",
            evidence,
            Fix("nothing. If the cluster has hosts with RDMA, ask for them with --queue"),
            names_of(bare),
            severity=Severity.NOTE,
        )


def locked_memory(case: NetworkCase) -> Iterator[Finding]:
    if case.snapshot.workers and not case.snapshot.uses_mpi:
        return
    limits = {
        host.name: host.lockable_bytes
        for host in case.snapshot.hosts.values()
        if host.active_ports and host.lockable_bytes is not None
        if host.lockable_bytes < _ENOUGH_LOCKABLE_BYTES
    }
    if limits:
        yield Finding(
            "locked-memory",
            f"The limit on locked memory is too low for RDMA on {name_hosts(limits)}",
            few(f"ulimit -l on {name} is {size(limit)}" for name, limit in limits.items()),
            Fix(
                "add `ulimit -l unlimited` to the pool's setup. If that is refused, ask your "
                "administrator to lift the limit for jobs"
            ),
            tuple(limits),
            confirmed=False,
        )
