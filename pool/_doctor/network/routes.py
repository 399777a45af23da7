"""Which transport carried each pair. A pure function of the facts.

The counters come from the live workers, so they outrank the report of a separate job. A process's
own TCP counters are proof either way. Those of interfaces and ports cover the whole host, so alone
they make a transport only likely.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pool._doctor.network import statements
from pool._doctor.network.facts import (
    Host,
    Kind,
    NetworkSnapshot,
    Pair,
    Received,
    Transfer,
    Transport,
)
from pool._doctor.network.statements import Statement
from pool._doctor.words import size

_MOST = 0.9  # of the volume: the data went this way
_SOME = 0.1  # an interface or port took a share of it


@dataclass(frozen=True)
class Route:
    """The pairs of one kind that travel alike. The evidence is the first pair's."""

    kind: Kind
    transport: Transport
    via: tuple[str, ...]  # interfaces or ports
    confirmed: bool
    pairs: tuple[Pair, ...]
    hosts: tuple[str, ...]
    evidence: tuple[str, ...]
    library: str = ""  # set if these are a side job's pairs, and not the pool's

    @property
    def label(self) -> str:
        return f"{self.transport.value} over {', '.join(self.via)}".removesuffix(" over ")

    def to_dict(self) -> dict[str, Any]:
        return {
            "kind": self.kind.name.lower(),
            "of": self.library or "pool",
            "transport": self.transport.id,
            "via": list(self.via),
            "confidence": "confirmed" if self.confirmed else "likely",
            "pairs": [list(pair) for pair in self.pairs],
            "hosts": list(self.hosts),
            "evidence": list(self.evidence),
        }


def routes_of(snapshot: NetworkSnapshot) -> list[Route]:
    """Tell what carried each pair, and group the pairs that travel alike."""
    said = (
        statements.read(snapshot.side_job.output) if snapshot.side_job and snapshot.uses_mpi else []
    )
    single = [route_of(transfer, snapshot, said) for transfer in snapshot.transfers]
    return _merged([*single, *_ms_mpi_routes(snapshot)])


def _merged(routes: Iterable[Route]) -> list[Route]:
    groups: dict[object, list[Route]] = {}
    for route in routes:
        key = (route.library, route.kind, route.transport, route.via, route.confirmed)
        groups.setdefault(key, []).append(route)
    merged = (
        replace(
            group[0],
            pairs=tuple(pair for route in group for pair in route.pairs),
            hosts=tuple(dict.fromkeys(host for route in group for host in route.hosts)),
        )
        for group in groups.values()
    )
    return sorted(merged, key=lambda route: (route.library, route.kind is Kind.BETWEEN))


def _ms_mpi_routes(snapshot: NetworkSnapshot) -> Iterator[Route]:
    if (job := snapshot.side_job) and job.vendor == statements.MS_MPI:
        for a, b, transport, line in statements.ms_mpi_connections(job.output, len(job.hosts)):
            hosts = tuple(dict.fromkeys((job.hosts[a], job.hosts[b])))
            kind = Kind.WITHIN if len(hosts) == 1 else Kind.BETWEEN
            evidence = (f"MS-MPI reports, in a separate job: {line}",)
            yield Route(kind, transport, (), True, ((a, b),), hosts, evidence, "MS-MPI")


def route_of(
    transfer: Transfer, snapshot: NetworkSnapshot, said: Iterable[Statement] = ()
) -> Route:
    hosts = snapshot.hosts_of(transfer.pair)
    kind = Kind.WITHIN if hosts[0].name == hosts[1].name else Kind.BETWEEN
    one_machine = hosts[0].machine == hosts[1].machine
    if snapshot.uses_mpi:
        relevant = [statement for statement in said if statement.kind is kind]
        vendor = snapshot.side_job.vendor if snapshot.side_job else ""
        reports = [f"{vendor} reports, in a separate job: {s.line}" for s in relevant]
    else:
        relevant = [_own_statement(transfer.pair, snapshot, kind)]
        reports = [relevant[0].line]
    claimed = [s.transport for s in relevant if s.transport is not Transport.UNKNOWN]
    transport, via, confirmed = _judge(transfer, claimed, one_machine)
    if transport is Transport.TCP and not snapshot.uses_mpi and transfer.ends[0].sockets is None:
        via, confirmed = _listening_on(transfer.pair, snapshot) or via, True
    evidence = [*reports, *_counted(transfer, hosts)]
    if claimed and transport not in claimed:
        evidence.append("the report and the counters differ; the counters are these workers' own")
    names = tuple(dict.fromkeys(host.name for host in hosts))
    return Route(kind, transport, via, confirmed, (transfer.pair,), names, tuple(evidence))


def _own_statement(pair: Pair, snapshot: NetworkSnapshot, kind: Kind) -> Statement:
    first, second = (snapshot.workers[rank] for rank in pair)
    if first.memory_domain is not None and first.memory_domain == second.memory_domain:
        line = f"workers {first.rank} and {second.rank} can map each other's memory"
        return Statement(kind, Transport.SHARED_MEMORY, line)
    line = f"ZeroMQ connects worker {first.rank} at {first.address} and worker {second.rank}"
    return Statement(kind, Transport.TCP, f"{line} at {second.address}")


def _listening_on(pair: Pair, snapshot: NetworkSnapshot) -> tuple[str, ...]:
    first, second = (snapshot.workers[rank] for rank in pair)
    names = {
        interface.name
        for worker in (first, second)
        for interface in snapshot.hosts[worker.host].interfaces
        if (
            interface.loopback
            if first.address == second.address
            else any(a.partition("/")[0] == worker.address for a in interface.addresses)
        )
    }
    return tuple(sorted(names))


def _judge(
    transfer: Transfer, claimed: Sequence[Transport], one_machine: bool
) -> tuple[Transport, tuple[str, ...], bool]:
    def carried(counts: Iterable[Mapping[str, int] | None]) -> bool:
        return all(sum((c or {}).values()) >= _MOST * transfer.volume for c in counts)

    def sharing(counts: Iterable[Mapping[str, int] | None]) -> tuple[str, ...]:
        share = _SOME * transfer.volume
        return tuple(sorted({name for c in counts for name, n in (c or {}).items() if n >= share}))

    sockets = [end.sockets for end in transfer.ends]
    interfaces = [end.interfaces for end in transfer.ends]
    ports = [end.ports for end in transfer.ends]
    if carried(sockets):
        # Linux may take a packet in through another interface than the one with its address.
        named, moved = sharing(sockets), sharing(interfaces)
        return Transport.TCP, named if set(named) <= set(moved) else moved or named, True

    not_tcp = None not in sockets and not sharing(sockets)
    if Transport.UDP in claimed and carried(interfaces):
        return Transport.UDP, sharing(interfaces), True
    if not not_tcp and carried(interfaces) and Transport.SHARED_MEMORY not in claimed:
        return Transport.TCP, sharing(interfaces), Transport.TCP in claimed
    if carried(ports) and (Transport.RDMA in claimed or not one_machine):
        return Transport.RDMA, sharing(ports), Transport.RDMA in claimed
    if not not_tcp and Transport.TCP in claimed:  # Windows does not count loopback traffic
        return Transport.TCP, (), False
    if one_machine and (not_tcp or Transport.SHARED_MEMORY in claimed):
        all_still = not_tcp and not carried(interfaces) and not carried(ports)
        return (
            Transport.SHARED_MEMORY,
            (),
            all_still or (not_tcp and Transport.SHARED_MEMORY in claimed),
        )
    # Some adapters have no port counters.
    direct = [t for t in claimed if t in (Transport.RDMA, Transport.NETWORK_DIRECT)]
    if direct:
        return direct[0], (), False
    return Transport.UNKNOWN, sharing(interfaces) if carried(interfaces) else (), False


def _counted(transfer: Transfer, hosts: tuple[Host, Host]) -> Iterator[str]:
    for rank, host, end in zip(transfer.pair, hosts, transfer.ends, strict=True):
        counts = _counts(end, host)
        yield f"worker {rank} on {host.name} got {size(transfer.volume)}; counted {counts}"


def _counts(end: Received, host: Host) -> str:
    parts = [] if end.sockets is None else [f"{size(sum(end.sockets.values()))} on its TCP sockets"]
    up = {interface.name for interface in host.interfaces}
    interfaces = {name: count for name, count in end.interfaces.items() if count or name in up}
    for noun, counts in (("", interfaces), ("RDMA port ", end.ports)):
        busiest = sorted(counts, key=lambda name: -counts[name])[:3]
        parts += [f"{size(counts[name])} on {noun}{name}" for name in busiest]
    return ", ".join(parts) or "nothing, for want of counters"
