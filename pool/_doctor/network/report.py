"""The network doctor's answer, as text, HTML and data."""

from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any

from pool._common.ranks import name_ranks, plural
from pool._doctor import markup
from pool._doctor.items import Item
from pool._doctor.network.case import NetworkCase
from pool._doctor.network.facts import Host, Library, NetworkSnapshot, Transport
from pool._doctor.network.findings import Finding
from pool._doctor.network.routes import Route, routes_of
from pool._doctor.network.rules import diagnose
from pool._doctor.words import name_hosts, paragraphs, plain, size
from pool._transport.mailbox import SMALL_BYTES

SCHEMA = 1
_MOST_INTERFACES = 8


class NetworkReport:
    """Which library and transports carry the workers' messages, with the evidence."""

    def __init__(self, visit: NetworkSnapshot, open_line: Callable[..., str] | None = None) -> None:
        # Nothing kept refers to the pool, so a report can outlive it and be pickled.
        self._visit = visit
        self._routes = routes_of(visit)
        self._findings = diagnose(NetworkCase(visit, self._routes, open_line))

    @property
    def ok(self) -> bool:
        """Whether every finding is only a note."""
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
            "routes": [route.to_dict() for route in self._routes],
            "findings": [_finding_entry(finding) for finding in self._findings],
        }

    def __repr__(self) -> str:
        top = [_headline(self._visit), *(f"  {line}" for line in _libraries(self._visit))]
        hosts = (
            [f"  {where}", f"    interfaces: {interfaces}", f"    RDMA ports: {ports}"]
            for where, interfaces, ports in _inventory(self._visit)
        )
        return paragraphs([top, *(item.lines() for item in self._items()), *hosts])

    def _repr_html_(self) -> str:
        headers = ["Host", "Interfaces", "RDMA ports"]
        return markup.page(
            [
                markup.line(_headline(self._visit), bold=True),
                *map(markup.line, _libraries(self._visit)),
                *(item.html() for item in self._items()),
                markup.table("", headers, _inventory(self._visit), "left"),
            ]
        )

    def _items(self) -> Iterator[Item]:
        for route in self._routes:
            pairs = f"{plural(len(route.pairs), 'pair')} on {name_hosts(route.hosts)}"
            yield Item(
                summary=_title(route),
                aside=f"{route.confidence}; {pairs}",
                colour=markup.GREY if route.transport is Transport.UNKNOWN else markup.GREEN,
                evidence=self._evidence(route),
            )
        for found in self._findings:
            yield Item(
                subject="Problem" if found.is_problem else "Note",
                summary=found.summary,
                aside=found.confidence,
                cause=found.cause,
                colour=markup.RED if found.is_problem else markup.AMBER,
                fix=found.fix,
                evidence=found.evidence,
            )

    def _evidence(self, route: Route) -> tuple[str, ...]:
        if route.transport is not Transport.SHARED_MEMORY or self._visit.uses_mpi or route.library:
            return route.evidence
        small = f"messages under {size(SMALL_BYTES)} go by a pipe or by TCP over loopback"
        return (*route.evidence, small)


def _headline(visit: NetworkSnapshot) -> str:
    if not visit.workers:
        return f"This is {next(iter(visit.hosts))}, with no pool."
    where = f"{plural(len(visit.workers), 'worker')} on {name_hosts(visit.hosts)}"
    if len(visit.workers) == 1:
        return f"{where}: there is no pair to try."
    return f"{where} communicate through {'MPI' if visit.uses_mpi else 'ZeroMQ, with no MPI'}."


def _libraries(visit: NetworkSnapshot) -> Iterator[str]:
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


def _inventory(visit: NetworkSnapshot) -> list[tuple[str, str, str]]:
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
        ports = ", ".join(map(str, host.ports)) or no_ports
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
