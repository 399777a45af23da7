"""Gather the facts from a pool's workers, or from this host."""

import socket
from dataclasses import replace

from pool._client.worker_group import Crew
from pool._doctor.network import host, installed, pairing, side_jobs, transfers
from pool._doctor.network.facts import Host, Pair, SideJob, Transfer, Visit, Worker
from pool._spmd.api import spmd


def visit_here() -> Visit:
    name = socket.gethostname()
    library, reason = installed.look()
    return Visit({name: host.describe(name)}, installed=library, why_no_library=reason)


def visit_pool(crew: Crew) -> Visit:
    visit = watch_transfers(crew, pairing.sample_pairs(crew.hosts))
    return replace(visit, side_job=_side_job(crew, visit))


def watch_transfers(crew: Crew, pairs: list[Pair]) -> Visit:
    """Everything but the library's own report."""
    leaders = [ranks[0] for ranks in pairing.by_host(crew.hosts).values()]
    hosts = {found.name: found for found in crew.call(_describe_host, (), leaders)}
    workers = tuple(
        Worker(
            rank,
            facts["host"],
            address=facts["peer"][1],
            memory_domain=facts["peer"][3],
            library=installed.library_from(facts["mpi"]) if facts.get("mpi") else None,
        )
        for rank, facts in sorted(crew.facts.items())
    )
    rounds = pairing.in_rounds(pairs, crew.hosts)
    seen = crew.call(transfers.watch, (rounds,), crew.facts) if pairs else []
    made = tuple(Transfer((a, b), transfers.VOLUME, (seen[a][b], seen[b][a])) for a, b in pairs)
    return Visit(hosts, workers, made, scheduler=crew.options.scheduler)


def _describe_host() -> Host:
    return host.describe(spmd.host)


def _side_job(crew: Crew, visit: Visit) -> SideJob | None:
    first, job = visit.workers[0], None
    if first.library and len(visit.workers) > 1:
        [job] = crew.call(side_jobs.beside_mpi_pool, (first.library.vendor,), [0])
    elif visit.hosts[first.host].system == "win32":
        counts = {name: len(ranks) for name, ranks in pairing.by_host(crew.hosts).items()}
        [job] = crew.call(side_jobs.through_ms_mpi, (counts,), [0])
    return job
