"""From facts and routes to findings. Pure functions."""

import ipaddress
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from pool._network import statements
from pool._network.facts import Host, Interface, Kind, Transport, Visit
from pool._network.routes import Route
from pool._presenting.words import few, name_hosts, size
from pool._ranks import name_ranks

_ENOUGH_LOCKABLE_BYTES = 2**30
_INTERFACE_VARIABLES = {
    "Open MPI": ("OMPI_MCA_btl_tcp_if_include", "UCX_NET_DEVICES"),
    "Intel MPI": ("FI_TCP_IFACE",),
}
_RDMA_DEMANDS = {
    "Open MPI": "--env OMPI_MCA_pml=ucx --env UCX_TLS=ib,sm,self",
    "Intel MPI": "--env FI_PROVIDER=verbs",
}


@dataclass(frozen=True)
class Finding:
    cause: str
    summary: str
    evidence: tuple[str, ...]
    fix: str  # code to paste stands between backquotes
    hosts: tuple[str, ...] = ()
    confirmed: bool = True
    is_problem: bool = True  # otherwise a remark

    @property
    def confidence(self) -> str:
        return "confirmed" if self.confirmed else "likely"


@dataclass(frozen=True)
class Case:
    visit: Visit
    routes: list[Route]
    open_line: Callable[..., str] | None = None

    @property
    def vendor(self) -> str:
        return next((w.library.vendor for w in self.visit.workers if w.library), "")

    def own_routes(self, kind: Kind, *transports: Transport) -> list[Route]:
        own = (route for route in self.routes if not route.library and route.kind is kind)
        return [route for route in own if route.transport in transports]

    def hosts_on(self, routes: Iterable[Route]) -> list[Host]:
        names = dict.fromkeys(name for route in routes for name in route.hosts)
        return [self.visit.hosts[name] for name in names]

    def over_ip(self) -> list[Route]:
        """Between hosts that are really apart."""
        routes = self.own_routes(Kind.BETWEEN, Transport.TCP, Transport.UDP)
        return [r for r in routes if len({host.machine for host in self.hosts_on([r])}) > 1]

    def reopen(self, flags: str = "", **changes: object) -> str:
        line = self.open_line(**changes) if self.open_line else "%pool open"
        return f"`%pool close`, then `{f'{line} {flags}'.strip()}`"


def diagnose(case: Case) -> list[Finding]:
    """Problems first."""
    findings = [finding for rule in _RULES for finding in rule(case)]
    return sorted(findings, key=lambda finding: not finding.is_problem)


def _names(hosts: Iterable[Host]) -> tuple[str, ...]:
    return tuple(host.name for host in hosts)


def _ports(hosts: Iterable[Host]) -> tuple[str, ...]:
    return few(f"{host.name} has {port}" for host in hosts for port in host.ports)


def _settings(hosts: Iterable[Host]) -> tuple[str, ...]:
    return few(f"{key}={value} is set" for host in hosts for key, value in host.settings.items())


def _one_host(case: Case) -> Iterator[Finding]:
    visit, hosts = case.visit, list(case.visit.hosts.values())
    if len({host.machine for host in hosts}) > 1:
        return
    if not visit.workers:
        where = "Nothing was sent, so this"
    elif len(hosts) == 1:
        where = f"The pool is on one host, {hosts[0].name}, so this run"
    else:
        where = f"{name_hosts(_names(hosts))} are one machine, so this run"
    mpi = {} if hosts[0].system == "win32" else {"mpi": True}
    if visit.scheduler in ("local", "ssh") or len(hosts) > 1:
        place = "ssh 2 --hosts HOST1,HOST2" if visit.scheduler == "ssh" else "cluster 2 --nodes 2"
        reopen = "`%pool close`, then " * bool(visit.workers)
        reopen += f"`%pool open {place}{' --mpi' * bool(mpi)}`"
    else:
        more = {"workers": 2} if len(visit.workers) == 1 else {}
        reopen = case.reopen("", nodes=2, **more, **mpi)
    yield Finding(
        "one-host",
        f"{where} proves nothing about RDMA or the network between hosts",
        _ports(hosts[:1]) if visit.workers else (),
        f"to try two hosts, {reopen}, then `%pool doctor network`",
        _names(hosts),
        is_problem=False,
    )


def _rdma_unused(case: Case) -> Iterator[Finding]:
    """A pair could have used RDMA only if both its hosts have an active port."""
    able: dict[str, Host] = {}
    evidence = []
    routes = case.over_ip()
    for route in routes:
        for ends in map(case.visit.hosts_of, route.pairs):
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
    if not case.visit.uses_mpi:
        evidence.append("a pool without --mpi always uses TCP")
        fix = case.reopen(mpi=True)
    else:
        demand = _RDMA_DEMANDS.get(case.vendor, "--env UCX_TLS=ib,sm,self")
        fix = "remove the settings above if they ask for TCP, or " if _settings(hosts) else ""
        fix += (
            "load the cluster's own MPI with --setup, since one from pip may lack this adapter's "
            f"driver. To make the library use RDMA or say why not: {case.reopen(demand)}"
        )
    yield Finding(
        "rdma-unused",
        f"An active RDMA port went unused on {name_hosts(able)}",
        (*_ports(hosts), *few(evidence), *(_settings(hosts) if case.visit.uses_mpi else ())),
        fix,
        tuple(able),
        confirmed=all(route.confirmed for route in routes),
    )


def _rdma_port_idle(case: Case) -> Iterator[Finding]:
    used: dict[str, set[str]] = {}
    for route in case.own_routes(Kind.BETWEEN, Transport.RDMA):
        for name in route.hosts if route.via else ():
            used.setdefault(name, set()).update(route.via)
    idle = [
        (name, port)
        for name, busy in used.items()
        for port in case.visit.hosts[name].active_ports
        if port.name not in busy
    ]
    if idle:
        names = tuple(dict.fromkeys(name for name, _ in idle))
        choice = shlex.join(["--env", f"UCX_NET_DEVICES={idle[0][1].name}"])
        yield Finding(
            "rdma-port-idle",
            f"RDMA is in use, but another active port went unused on {name_hosts(names)}",
            few(f"{name} has {port}, which carried none" for name, port in idle),
            "nothing, if that port serves storage, or other workers nearer to it. To choose "
            f"it: {case.reopen(choice)}",
            names,
            is_problem=False,
        )


def _rdma_missing(case: Case) -> Iterator[Finding]:
    visit = case.visit
    hosts = case.hosts_on(case.over_ip()) if visit.workers else list(visit.hosts.values())
    hosts = [host for host in hosts if host.system == "linux"]  # elsewhere ports are not listed
    if down := [host for host in hosts if host.ports and not host.active_ports]:
        where = name_hosts(_names(down))
        yield Finding(
            "rdma-port-down",
            f"No RDMA port is active on {where}",
            _ports(down),
            f"ask your administrator to check the link and the subnet manager of {where}",
            _names(down),
        )
    if not visit.workers or not (bare := [host for host in hosts if not host.ports]):
        return
    where, evidence = name_hosts(_names(bare)), ("/sys/class/infiniband lists no device there",)
    if equipped := [host for host in visit.hosts.values() if host.active_ports]:
        yield Finding(
            "rdma-on-some-hosts",
            f"There is no RDMA device on {where}, unlike on {name_hosts(_names(equipped))}",
            (*evidence, *_ports(equipped)),
            "ask the scheduler for hosts that all have one, with --queue or --scheduler-args",
            _names(bare),
        )
    else:
        yield Finding(
            "no-rdma",
            f"There is no RDMA device on {where}, so RDMA was not an option",
            evidence,
            "nothing. If the cluster has hosts with RDMA, ask for them with --queue",
            _names(bare),
            is_problem=False,
        )


def _locked_memory(case: Case) -> Iterator[Finding]:
    if case.visit.workers and not case.visit.uses_mpi:
        return
    limits = {
        host.name: host.lockable_bytes
        for host in case.visit.hosts.values()
        if host.active_ports and host.lockable_bytes is not None
        if host.lockable_bytes < _ENOUGH_LOCKABLE_BYTES
    }
    if limits:
        yield Finding(
            "locked-memory",
            f"The limit on locked memory is too low for RDMA on {name_hosts(limits)}",
            few(f"ulimit -l on {name} is {size(limit)}" for name, limit in limits.items()),
            "add `ulimit -l unlimited` to the pool's setup. If that is refused, ask your "
            "administrator to lift the limit for jobs",
            tuple(limits),
            confirmed=False,
        )


def _on_one_network(first: Interface, second: Interface) -> bool:
    one, other = (ipaddress.ip_interface(i.addresses[0]) for i in (first, second))
    # Container bridges have the same address on every host.
    return one.network == other.network and one.ip != other.ip


def _slow_interface(case: Case) -> Iterator[Finding]:
    for route in case.over_ip():
        first, second = case.visit.hosts_of(route.pairs[0])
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
        if case.visit.uses_mpi:
            names = _INTERFACE_VARIABLES.get(case.vendor, ("UCX_NET_DEVICES", "FI_TCP_IFACE"))
            fix = case.reopen(shlex.join(w for n in names for w in ("--env", f"{n}={best.name}")))
        else:
            fix = f"if the notebook's host has it too, {case.reopen(interface=best.name)}"
        yield Finding(
            "slow-interface",
            f"The data went over {used[0].name}, though the hosts share the faster {best.name}",
            tuple(f"{i.name} on {first.name} runs at {i.megabits:,} Mb/s" for i in (*used, best)),
            fix,
            route.hosts,
            confirmed=False,
        )


def _no_shared_memory(case: Case) -> Iterator[Finding]:
    routes = case.own_routes(Kind.WITHIN, Transport.TCP, Transport.UDP)
    if not (hosts := case.hosts_on(routes)):
        return
    settings = _settings(hosts) if case.visit.uses_mpi else ()
    can_share = case.visit.uses_mpi or all(host.system == "linux" for host in hosts)
    if settings:
        fix = "remove the settings above from the pool's env and setup, and open it again"
    elif case.visit.uses_mpi:
        fix = "check that /dev/shm is writable and has room, and look in `%pool logs`"
    elif can_share:
        fix = "let the workers use memfd and read each other's /proc entries, or add --mpi"
    else:
        fix = "nothing: the pool shares memory only on Linux"
    yield Finding(
        "no-shared-memory",
        f"Workers on the same host do not share memory on {name_hosts(_names(hosts))}",
        (*few(f"their data went by {route.label}" for route in routes), *settings),
        fix,
        _names(hosts),
        confirmed=all(route.confirmed for route in routes),
        is_problem=can_share,
    )


def _unknown(case: Case) -> Iterator[Finding]:
    routes = [route for kind in Kind for route in case.own_routes(kind, Transport.UNKNOWN)]
    if names := _names(case.hosts_on(routes)):
        yield Finding(
            "transport-unknown",
            f"Nothing shows what carried the data on {name_hosts(names)}",
            ("some adapters have no counters in /sys/class/infiniband",),
            "compare `%pool bench` with the figures that the cluster gives for its network",
            names,
            is_problem=False,
        )


def _libraries_differ(case: Case) -> Iterator[Finding]:
    ranks: dict[str, list[int]] = {}
    for worker in case.visit.workers:
        if worker.library:
            ranks.setdefault(worker.library.version, []).append(worker.rank)
    if len(ranks) > 1:
        yield Finding(
            "libraries-differ",
            "The workers loaded different MPI libraries, which can hang or corrupt messages",
            few(f"{name_ranks(group)}: {version}" for version, group in ranks.items()),
            "load one version on every host with --setup, or name one Python with --python",
            tuple(case.visit.hosts),
        )


def _installed(case: Case) -> Iterator[Finding]:
    if (found := case.visit.installed) is None:
        return
    hosts = tuple(case.visit.hosts)
    if not found.vendor:
        on_windows = case.visit.hosts[hosts[0]].system == "win32"
        yield Finding(
            "no-library",
            "This Python cannot load an MPI library, which only pools with --mpi need",
            (case.visit.why_no_library,),
            "nothing: pools on Windows do not use MPI"
            if on_windows
            else "`pip install mpi4py`, and load the cluster's MPI module or `pip install mpich`",
            hosts,
            is_problem=False,
        )
    elif not found.launcher:
        yield Finding(
            "no-launcher",
            f"{found.vendor} loads, but there is no launcher",
            ("mpiexec is neither beside this Python nor on the PATH",),
            f"load the module of {found.vendor}, or name its mpiexec with --mpi-launcher",
            hosts,
        )
    # MPICH and Intel MPI start each other's programs.
    elif found.launcher_kind in ("hydra", "intel", "openmpi") and (
        (found.launcher_kind == "openmpi") != (found.vendor == "Open MPI")
    ):
        yield Finding(
            "launcher-mismatch",
            "The launcher does not match the library, so its ranks would not form one job",
            (f"library: {found.version}", f"launcher: {found.launcher_version}"),
            f"put the mpiexec of {found.vendor} first on the PATH, or name it with --mpi-launcher",
            hosts,
            confirmed=False,
        )


def _ms_mpi_sockets(case: Case) -> Iterator[Finding]:
    for route in case.routes:
        if route.library and route.kind is Kind.BETWEEN and route.transport is Transport.TCP:
            hosts = case.hosts_on([route])
            yield Finding(
                "network-direct-unused",
                f"MS-MPI used sockets, not Network Direct, between {name_hosts(route.hosts)}",
                (*route.evidence, *_settings(hosts)),
                "nothing, if the hosts have no RDMA adapter, which `Get-NetAdapterRdma` "
                "shows. Otherwise install its Network Direct provider, and remove "
                "MSMPI_DISABLE_ND. `mpiexec -env MSMPI_DISABLE_SOCK 1` makes a job fail, with the "
                "reason, rather than use sockets",
                route.hosts,
                is_problem=any(
                    host.settings.get(f"{prefix}_DISABLE_ND", "0") != "0"
                    for host in hosts
                    for prefix in ("MSMPI", "MPICH")
                ),
            )


# By what a failed job printed. Windows translates its own texts, so its errors go by number.
_FAILURES = (
    (
        r"Could not connect via NetworkDirect",
        "network-direct-failed",
        "MS-MPI could not connect over Network Direct",
        "check that every host has the adapter and its provider, and that MPICH_NETMASK names "
        "the RDMA network. MSMPI_ND_ENABLE_FALLBACK=1 allows sockets meanwhile",
    ),
    (
        r"Version mismatch in connection request",
        "libraries-differ",
        "The hosts have different versions of MS-MPI",
        "install one version on every host",
    ),
    (
        r"(?i)(error|WinError) \(?14001\b",
        "program-did-not-start",
        "MPI's program did not start on some host, which says nothing about the network",
        "`%pool doctor env mpi4py.MPI` names the C runtime that is missing",
    ),
)


def _side_job(case: Case) -> Iterator[Finding]:
    if (job := case.visit.side_job) is None:
        return
    hosts = tuple(case.visit.hosts)
    lines = [line.strip()[:300] for line in job.output.splitlines() if line.strip()]
    for pattern, cause, summary, fix in _FAILURES if job.status != 0 else ():
        if found := [line for line in lines if re.search(pattern, line)]:
            yield Finding(cause, summary, few(found), fix, hosts)
            return
    if job.vendor == statements.MS_MPI:
        if job.status == 0 and "MPI Connectivity Table" in job.output:
            return
        fix = "MS-MPI needs smpd, or HPC Pack's MPI service, on each host. The pool needs neither"
    else:
        if job.status == 0 and statements.read(job.output):
            return
        fix = "nothing: the transports above rest on the workers' counters"
    ending = "did not finish" if job.status is None else f"exited with code {job.status}"
    asked = " ".join(f"{key}={value}" for key, value in job.settings.items())
    yield Finding(
        "no-own-report",
        f"{job.vendor} gave no full report of its own",
        (f"a separate job with {asked} {ending}", *(lines[-4:] if job.status != 0 else ())),
        fix,
        hosts,
        is_problem=False,
    )


_RULES = (
    _libraries_differ,
    _installed,
    _rdma_unused,
    _rdma_missing,
    _locked_memory,
    _slow_interface,
    _no_shared_memory,
    _ms_mpi_sockets,
    _rdma_port_idle,
    _unknown,
    _side_job,
    _one_host,
)
