"""The network doctor's answer, as text, HTML and data."""

from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any

from pool._comm.mailbox import SMALL_BYTES
from pool._doctor.findings import plain
from pool._doctor.text import printable
from pool._network import markup
from pool._network.facts import Host, Library, Transport, Visit
from pool._network.routes import Route, routes_of, size
from pool._network.rules import Case, Finding, describe_port, diagnose, name_hosts
from pool._ranks import name_ranks, plural

SCHEMA = 1
_MOST_INTERFACES = 8


class NetworkReport:
    """Which library and transports carry the workers' messages, with the evidence."""

    def __init__(self, visit: Visit, open_line: Callable[..., str] | None = None) -> None:
        # Nothing kept refers to the pool, so a report can outlive it and be pickled.
        self._visit = visit
        self._routes = routes_of(visit)
        self._findings = diagnose(Case(visit, self._routes, open_line))

    @property
    def ok(self) -> bool:
        """Whether every finding is only a remark."""
        return not any(finding.is_problem for finding in self._findings)

    def to_dict(self) -> dict[str, Any]:
        visit = self._visit
        workers: list[dict[str, Any]] = [
            {"rank": worker.rank, "host": worker.host, "mpi": _library_entry(worker.library)}
            for worker in visit.workers
        ] or [
            {"rank": None, "host": next(iter(visit.hosts)), "mpi": _library_entry(visit.installed)}
        ]
        return {
            "schema": SCHEMA,
            "workers": workers,
            "hosts": [_host_entry(host) for host in visit.hosts.values()],
            "routes": [route_entry(route) for route in self._routes],
            "findings": [_finding_entry(finding) for finding in self._findings],
        }

    def __repr__(self) -> str:
        lines = [_headline(self._visit), *(f"  {line}" for line in _libraries(self._visit))]
        for route in self._routes:
            lines += ["", f"  {_title(route)} {_aside(route)}"]
            lines += _evidence_lines(self._evidence(route))
        for finding in self._findings:
            lines += ["", f"  {finding.summary} ({finding.confidence}, {finding.cause})"]
            # Never wrapped, so that a fix can be copied in one piece.
            lines += [*_evidence_lines(finding.evidence), f"    next: {plain(finding.fix)}"]
        for where, interfaces, ports in _inventory(self._visit):
            lines += ["", f"  {where}", f"    interfaces: {interfaces}", f"    RDMA ports: {ports}"]
        return "\n".join(map(printable, lines))

    def _repr_html_(self) -> str:
        parts = [f"<div><b>{markup.text(_headline(self._visit))}</b></div>"]
        parts += [f"<div>{markup.text(line)}</div>" for line in _libraries(self._visit)]
        for route in self._routes:
            colour = markup.GREY if route.transport is Transport.UNKNOWN else markup.GREEN
            parts.append(markup.item(colour, _title(route), _aside(route), self._evidence(route)))
        for found in self._findings:
            colour = markup.RED if found.is_problem else markup.AMBER
            aside = f"({found.confidence}, {found.cause})"
            parts.append(markup.item(colour, found.summary, aside, found.evidence, found.fix))
        headers = ["Host", "Interfaces", "RDMA ports"]
        return markup.page([*parts, markup.table("", headers, _inventory(self._visit), "left")])

    def _evidence(self, route: Route) -> tuple[str, ...]:
        if route.transport is not Transport.SHARED_MEMORY or self._visit.uses_mpi or route.library:
            return route.evidence
        return (*route.evidence, f"messages under {size(SMALL_BYTES)} go by TCP over loopback")


def _headline(visit: Visit) -> str:
    if not visit.workers:
        return f"This is {next(iter(visit.hosts))}, with no pool."
    where = f"{plural(len(visit.workers), 'worker')} on {name_hosts(visit.hosts)}"
    if len(visit.workers) == 1:
        return f"{where}: there is no pair to try."
    return f"{where} communicate through {'MPI' if visit.uses_mpi else 'ZeroMQ, with no MPI'}."


def _libraries(visit: Visit) -> Iterator[str]:
    groups: dict[Library, list[int]] = {visit.installed: []} if visit.installed else {}
    for worker in visit.workers:
        if worker.library:
            groups.setdefault(worker.library, []).append(worker.rank)
    for library, ranks in groups.items():
        whose = f" of {name_ranks(ranks)}" if ranks else ""
        if library.vendor:
            yield f"Library{whose}: {library.version}{f' ({library.file})' if library.file else ''}"
        if library.launcher:
            yield f"Launcher{whose}: {library.launcher_version} ({library.launcher})"


def _title(route: Route) -> str:
    subject = f"MS-MPI {route.kind.value}" if route.library else route.kind.value.capitalize()
    return f"{subject}: {route.label}"


def _aside(route: Route) -> str:
    return f"({route.confidence}; {plural(len(route.pairs), 'pair')} on {name_hosts(route.hosts)})"


def _evidence_lines(evidence: tuple[str, ...]) -> list[str]:
    return [f"    {'' if at else 'evidence:':9} {line}" for at, line in enumerate(evidence)]


def _inventory(visit: Visit) -> list[tuple[str, str, str]]:
    """Hosts that are equipped alike share a row."""
    groups: dict[tuple[str, str], list[str]] = {}
    for host in visit.hosts.values():
        outward = sorted((i for i in host.interfaces if not i.loopback), key=lambda i: -i.megabits)
        names = []
        for interface in outward[:_MOST_INTERFACES]:
            details = [interface.addresses[0]] if len(visit.hosts) == 1 else []
            details += [f"{interface.megabits:,} Mb/s"] if interface.megabits else []
            names.append(f"{interface.name} ({', '.join(details)})".removesuffix(" ()"))
        if more := outward[_MOST_INTERFACES:]:
            names.append(f"and {len(more):,} more")
        no_ports = "none" if host.system == "linux" else "not listed on this system"
        ports = ", ".join(map(describe_port, host.ports)) or no_ports
        groups.setdefault((", ".join(names) or "loopback only", ports), []).append(host.name)
    return [(name_hosts(names), *equipment) for equipment, names in groups.items()]


def _library_entry(library: Library | None) -> dict[str, str] | None:
    return asdict(library) if library and (library.vendor or library.launcher) else None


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


def route_entry(route: Route) -> dict[str, Any]:
    return {
        "kind": route.kind.name.lower(),
        "of": route.library or "pool",
        "transport": route.transport.id,
        "via": list(route.via),
        "confidence": route.confidence,
        "pairs": [list(pair) for pair in route.pairs],
        "hosts": list(route.hosts),
        "evidence": list(route.evidence),
    }


def _finding_entry(finding: Finding) -> dict[str, Any]:
    return {
        "cause": finding.cause,
        "confidence": finding.confidence,
        "problem": finding.is_problem,
        "hosts": list(finding.hosts),
        "summary": finding.summary,
        "evidence": list(finding.evidence),
        "fix": plain(finding.fix),
    }
