"""Data that took a slower way than it could have, and what a run cannot show."""

import ipaddress
from collections.abc import Iterator

from pool._doctor.finding import Finding, Fix, Severity
from pool._doctor.network.case import NetworkCase, names_of, ports_of, settings_of
from pool._doctor.network.facts import Interface, Kind, Transport
from pool._doctor.words import few, name_hosts

_INTERFACE_VARIABLES = {
    "Open MPI": ("OMPI_MCA_btl_tcp_if_include", "UCX_NET_DEVICES"),
    "Intel MPI": ("FI_TCP_IFACE",),
}


def _on_one_network(first: Interface, second: Interface) -> bool:
    one, other = (ipaddress.ip_interface(i.addresses[0]) for i in (first, second))
    # Container bridges have the same address on every host.
    return one.network == other.network and one.ip != other.ip


def slow_interface(case: NetworkCase) -> Iterator[Finding]:
    for route in case.over_ip():
        first, second = case.snapshot.hosts_of(route.pairs[0])
        used = [interface for interface in first.interfaces if interface.name in route.via]
        if not used or not all(interface.megabits for interface in used):
            continue
        faster = [
            ours
            for ours in first.interfaces
            for theirs in second.interfaces
            if ours.name == theirs.name and _on_one_network(ours, theirs)
            if min(ours.megabits, theirs.megabits) > max(i.megabits for i in used)
        ]
        if not faster:
            continue
        best = max(faster, key=lambda interface: interface.megabits)
        if case.snapshot.uses_mpi:
            names = _INTERFACE_VARIABLES.get(case.vendor, ("UCX_NET_DEVICES", "FI_TCP_IFACE"))
            fix = case.reopen(*(f"{name}={best.name}" for name in names))
        else:
            fix = "if the notebook's host has it too, " + case.reopen(interface=best.name)
        yield Finding(
            "slow-interface",
            f"The data went over {used[0].name}, though the hosts share the faster {best.name}",
            tuple(f"{i.name} on {first.name} runs at {i.megabits:,} Mb/s" for i in (*used, best)),
            fix,
            route.hosts,
            confirmed=False,
        )


def no_shared_memory(case: NetworkCase) -> Iterator[Finding]:
    routes = case.own_routes(Kind.WITHIN, Transport.TCP, Transport.UDP)
    if not (hosts := case.hosts_on(routes)):
        return
    settings = settings_of(hosts) if case.snapshot.uses_mpi else ()
    can_share = case.snapshot.uses_mpi or all(host.system == "linux" for host in hosts)
    if settings:
        fix = "remove the settings above from the pool's env and setup, and open it again"
    elif case.snapshot.uses_mpi:
        fix = "check that /dev/shm is writable and has room, and look in `%pool logs`"
    elif can_share:
        fix = "let the workers use memfd and read each other's /proc entries, or add --mpi"
    else:
        fix = "nothing: the pool shares memory only on Linux"
    yield Finding(
        "no-shared-memory",
        f"Workers on the same host do not share memory on {name_hosts(names_of(hosts))}",
        (*few(f"their data went by {route.label}" for route in routes), *settings),
        Fix(fix),
        names_of(hosts),
        confirmed=all(route.confirmed for route in routes),
        severity=Severity.PROBLEM if can_share else Severity.NOTE,
    )


def unknown(case: NetworkCase) -> Iterator[Finding]:
    routes = [route for kind in Kind for route in case.own_routes(kind, Transport.UNKNOWN)]
    if names := names_of(case.hosts_on(routes)):
        yield Finding(
            "transport-unknown",
            f"Nothing shows what carried the data on {name_hosts(names)}",
            ("some adapters have no counters in /sys/class/infiniband",),
            Fix("compare `%pool bench` with the figures that the cluster gives for its network"),
            names,
            severity=Severity.NOTE,
        )


def one_host(case: NetworkCase) -> Iterator[Finding]:
    snapshot, hosts = case.snapshot, list(case.snapshot.hosts.values())
    if len({host.machine for host in hosts}) > 1:
        return
    if not snapshot.workers:
        where = "Nothing was sent, so this"
    elif len(hosts) == 1:
        where = f"The pool is on one host, {hosts[0].name}, so this run"
    else:
        where = f"{name_hosts(names_of(hosts))} are one machine, so this run"
    mpi = {} if hosts[0].system == "win32" else {"mpi": True}
    if snapshot.scheduler in ("local", "ssh") or len(hosts) > 1:
        place = (
            "ssh 2 --hosts HOST1,HOST2" if snapshot.scheduler == "ssh" else "cluster 2 --nodes 2"
        )
        reopen = "`%pool close`, then " * bool(snapshot.workers)
        fix = Fix(f"{reopen}`%pool open {place}{' --mpi' * bool(mpi)}`")
    else:
        more = {"workers": 2} if len(snapshot.workers) == 1 else {}
        fix = case.reopen(nodes=2, **more, **mpi)
    again = "%pool doctor network"
    fix = Fix(fix.words, (*fix.lines, again)) if fix.lines else fix + f", then `{again}`"
    yield Finding(
        "one-host",
        f"{where} proves nothing about RDMA or the network between hosts",
        ports_of(hosts[:1]) if snapshot.workers else (),
        "to try two hosts, " + fix,
        names_of(hosts),
        severity=Severity.NOTE,
    )
