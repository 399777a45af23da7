"""The network doctor's report: the routes, the findings and the hosts' equipment."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from typing import Any

from pool._common.ranks import name_ranks, plural
from pool._doctor import markup
from pool._doctor.finding import Finding, Severity
from pool._doctor.network.case import NetworkCase
from pool._doctor.network.facts import Host, Library, NetworkSnapshot, Transport
from pool._doctor.network.routes import Route, routes_of
from pool._doctor.network.rules import diagnose
from pool._doctor.report import BaseReport, Section
from pool._doctor.words import name_hosts, size
from pool._transport.mailbox import SMALL_BYTES

SCHEMA = 1
_MOST_INTERFACES = 8


class NetworkReport(BaseReport):
    """Which library and transports carry the workers' messages, with the evidence."""

    def __init__(
        self, snapshot: NetworkSnapshot, open_line: Callable[..., str] | None = None
    ) -> None:
        self._snapshot = snapshot
        self._routes = routes_of(snapshot)
        self._findings = diagnose(NetworkCase(snapshot, self._routes, open_line))
        section = Section(
            _headline(snapshot),
            (*(_route_finding(route, snapshot) for route in self._routes), *self._findings),
            (*_libraries(snapshot), *_gpu_route(snapshot)),
            table=_HostTable(_inventory(snapshot)),
            fills_page=True,
        )
        super().__init__([section])

    @property
    def ok(self) -> bool:
        """Whether every finding is only a note."""
        return not any(finding.is_problem for finding in self._findings)

    def to_dict(self) -> dict[str, Any]:
        snapshot = self._snapshot
        workers = [_process_entry(w.rank, w.host, w.library) for w in snapshot.workers]
        if not workers:
            workers = [_process_entry(None, next(iter(snapshot.hosts)), snapshot.installed)]
        return {
            "schema": SCHEMA,
            "workers": workers,
            "hosts": [_host_entry(host) for host in snapshot.hosts.values()],
            "routes": [route.to_dict() for route in self._routes],
            "findings": [_finding_entry(finding) for finding in self._findings],
            **({"gpu_route": asdict(snapshot.gpu_route)} if snapshot.gpu_route else {}),
        }


def _route_finding(route: Route, snapshot: NetworkSnapshot) -> Finding:
    """Show a route as a finding, though it has no cause and no fix."""
    subject = f"MS-MPI {route.kind.value}" if route.library else route.kind.value.capitalize()
    evidence = route.evidence
    if route.transport is Transport.SHARED_MEMORY and not (snapshot.uses_mpi or route.library):
        evidence += (f"messages under {size(SMALL_BYTES)} go by a pipe or by TCP over loopback",)
    return Finding(
        "",
        f"{subject}: {route.label}",
        evidence,
        confirmed=route.confirmed,
        severity=Severity.NEUTRAL if route.transport is Transport.UNKNOWN else Severity.GOOD,
        extent=f"{plural(len(route.pairs), 'pair')} on {name_hosts(route.hosts)}",
    )


@dataclass(frozen=True)
class _HostTable:
    """The hosts' interfaces and RDMA ports."""

    rows: list[tuple[str, str, str]]

    def lines(self) -> Iterator[str]:
        for where, interfaces, ports in self.rows:
            yield from (
                f"  {where}",
                f"    interfaces: {interfaces}",
                f"    RDMA ports: {ports}",
                "",
            )

    def html(self) -> str:
        return markup.table("", ["Host", "Interfaces", "RDMA ports"], self.rows, "left")


def _headline(snapshot: NetworkSnapshot) -> str:
    if not snapshot.workers:
        return f"This is {next(iter(snapshot.hosts))}, with no pool."
    where = f"{plural(len(snapshot.workers), 'worker')} on {name_hosts(snapshot.hosts)}"
    if len(snapshot.workers) == 1:
        return f"{where}: there is no pair to try."
    return f"{where} communicate through {'MPI' if snapshot.uses_mpi else 'ZeroMQ, with no MPI'}."


def _libraries(snapshot: NetworkSnapshot) -> Iterator[str]:
    groups: dict[Library, list[int]] = {snapshot.installed: []} if snapshot.installed else {}
    for worker in snapshot.workers:
        if worker.library:
            groups.setdefault(worker.library, []).append(worker.rank)
    for library, ranks in groups.items():
        whose = f" of {name_ranks(ranks)}" if ranks else ""
        if library.vendor:
            yield f"Library{whose}: {library.version}{f' ({library.file})' if library.file else ''}"
        if library.launcher:
            yield f"Launcher{whose}: {library.launcher_version} ({library.launcher})"


def _gpu_route(snapshot: NetworkSnapshot) -> Iterator[str]:
    if route := snapshot.gpu_route:
        by_nccl = f"from GPU to GPU, by NCCL {route.nccl_version}"
        way = by_nccl if route.nccl_version else f"through host memory: {route.reason}"
        yield f"Collectives of CuPy arrays go {way}"


def _inventory(snapshot: NetworkSnapshot) -> list[tuple[str, str, str]]:
    """Give the rows of the table of hosts. Hosts that are equipped alike share a row."""
    groups: dict[tuple[str, str], list[str]] = {}
    for host in snapshot.hosts.values():
        outward = sorted((i for i in host.interfaces if not i.loopback), key=lambda i: -i.megabits)
        names = []
        for interface in outward[:_MOST_INTERFACES]:
            details = [interface.addresses[0]] if len(snapshot.hosts) == 1 else []
            details += [f"{interface.megabits:,} Mb/s"] if interface.megabits else []
            names.append(f"{interface.name} ({', '.join(details)})".removesuffix(" ()"))
        if more := outward[_MOST_INTERFACES:]:
            names.append(f"and {len(more):,} more")
        no_ports = "none" if host.system == "linux" else "not listed on this system"
        ports = ", ".join(map(str, host.ports)) or no_ports
        groups.setdefault((", ".join(names) or "loopback only", ports), []).append(host.name)
    return [(name_hosts(names), *equipment) for equipment, names in groups.items()]


def _process_entry(rank: int | None, host: str, library: Library | None) -> dict[str, Any]:
    mpi = asdict(library) if library and (library.vendor or library.launcher) else None
    return {"rank": rank, "host": host, "mpi": mpi}


def _host_entry(host: Host) -> dict[str, Any]:
    return {
        "host": host.name,
        "interfaces": [
            {"name": i.name, "addresses": list(i.addresses), "megabits": i.megabits or None}
            for i in host.interfaces
        ],
        "rdma_ports": [asdict(port) | {"interfaces": list(port.interfaces)} for port in host.ports],
        "settings": dict(host.settings),
    }


def _finding_entry(finding: Finding) -> dict[str, Any]:
    return {
        "cause": finding.cause,
        "confidence": finding.confidence,
        "problem": finding.is_problem,
        "hosts": list(finding.hosts),
        "summary": finding.summary,
        "evidence": list(finding.evidence),
        "fix": "\n".join(finding.fix.plain_lines()),
    }
