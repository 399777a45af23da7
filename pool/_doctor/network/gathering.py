"""Gather the facts from a pool's workers, or from this host."""

import socket
from dataclasses import replace

from pool._client.worker_group import WorkerGroup
from pool._doctor.network import pairing
from pool._doctor.network.collect import channels, host, installed, side_jobs
from pool._doctor.network.facts import (
    GpuRoute,
    Host,
    NetworkSnapshot,
    NetworkWorker,
    Pair,
    SideJob,
    Transfer,
)
from pool._spmd import nccl
from pool._spmd.api import spmd


def snapshot_here() -> NetworkSnapshot:
    """Gather the facts of this host, and of the MPI installed on it."""
    name = socket.gethostname()
    library, reason = installed.look()
    return NetworkSnapshot({name: host.describe(name)}, installed=library, why_no_library=reason)


def snapshot_pool(group: WorkerGroup) -> NetworkSnapshot:
    """Gather the facts of a pool, with a side job for its MPI library's own report."""
    snapshot = watch_transfers(group, pairing.sample_pairs(group.hosts))
    return replace(snapshot, side_job=_side_job(group, snapshot), gpu_route=_gpu_route(group))


def watch_transfers(group: WorkerGroup, pairs: list[Pair]) -> NetworkSnapshot:
    """Send data between these pairs, and gather all but the library's own report."""
    leaders = [ranks[0] for ranks in pairing.by_host(group.hosts).values()]
    hosts = {found.name: found for found in group.call(_describe_host, (), leaders)}
    workers = tuple(
        NetworkWorker(
            rank,
            facts.host,
            address=facts.peer.address,
            memory_domain=facts.peer.domain,
            library=installed.library_from(facts.mpi) if facts.mpi else None,
        )
        for rank, facts in sorted(group.facts.items())
        if facts.peer
    )
    rounds = pairing.in_rounds(pairs, group.hosts)
    seen = group.call(channels.watch, (rounds,), group.facts) if pairs else []
    made = tuple(Transfer((a, b), channels.VOLUME, (seen[a][b], seen[b][a])) for a, b in pairs)
    return NetworkSnapshot(hosts, workers, made, scheduler=group.options.scheduler)


def _describe_host() -> Host:
    return host.describe(spmd.host)


def _gpu_route(group: WorkerGroup) -> GpuRoute | None:
    if not group.options.nccl:
        has_gpus = any(facts.gpus for facts in group.facts.values())
        return GpuRoute(reason="the pool was opened without --nccl") if has_gpus else None
    seats = group.call(nccl.own_seat, (), group.facts)
    return GpuRoute(reason=why) if (why := nccl.obstacle(seats)) else GpuRoute(seats[0].version)


def _side_job(group: WorkerGroup, snapshot: NetworkSnapshot) -> SideJob | None:
    first, job = snapshot.workers[0], None
    if first.library and len(snapshot.workers) > 1:
        [job] = group.call(side_jobs.beside_mpi_pool, (first.library.vendor,), [0])
    elif snapshot.hosts[first.host].system == "win32":
        counts = {name: len(ranks) for name, ranks in pairing.by_host(group.hosts).items()}
        [job] = group.call(side_jobs.through_ms_mpi, (counts,), [0])
    return job
