"""Gather the facts from a pool's workers, or from this process.

Workers with the same surroundings would get the same answers, so one of them probes for all. That
keeps a host with 64 workers from starting CUDA 64 times at once.
"""

import os
import socket
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from pool._common.ranks import group_ranks
from pool._doctor.gpu.case import Case
from pool._doctor.gpu.collect import process, survey
from pool._doctor.gpu.facts import (
    Cuda,
    Facts,
    GpuSnapshot,
    PoolFacts,
    ProcessFacts,
    Surroundings,
    Survey,
)
from pool._doctor.gpu.report import Report
from pool._gpu.assignment import ASSIGNED_MASK, EARLIER_MASK
from pool._gpu.device import MASK
from pool._gpu.probes import mapped_library

if TYPE_CHECKING:
    from pool._client.worker_group import WorkerGroup
    from pool._config import Options

Call = Callable[[Callable[..., Any], tuple[Any, ...], list[int]], list[Any]]


def examine_here(deep: bool = False) -> Report:
    """Account for the GPUs that this process cannot use. `deep` also makes a context on each."""
    return Report(GpuSnapshot(workers=(_facts_here(deep),)))


def examine_pool(group: "WorkerGroup", deep: bool = False) -> Report:
    """Account for the GPUs that each worker cannot use, beside this process's own view."""
    call, hosts = group.call, group.hosts
    background = ThreadPoolExecutor(1, "pool-doctor")
    try:
        # Never deep: its contexts would compete with the workers' for an exclusive GPU.
        notebook = background.submit(_facts_here, False)
        workers = _gather(call, hosts, deep)
        if deep:
            workers = _deepen(call, workers, [notebook.result()])
        pool = _pool_facts(group.options, hosts)
        snapshot = GpuSnapshot(workers=tuple(workers), notebook=notebook.result(), pool=pool)
    finally:
        background.shutdown(wait=False)  # an interrupt must not wait for a hung probe
    return Report(snapshot, group.open_line)


def describe_node(envs: Mapping[int, Mapping[str, str]]) -> bytes:
    """In a supervisor, collect its workers' facts as they started.

    `envs` holds what each had added to its own environment. Busy workers need not answer, so what
    their code has changed since is not seen.
    """
    place, own = process.describe()

    def describe(env: Mapping[str, str]) -> tuple[Surroundings, ProcessFacts]:
        masks = {"mask": MASK, "assigned_mask": ASSIGNED_MASK, "earlier_mask": EARLIER_MASK}
        added = {field: env[name] for field, name in masks.items() if name in env}
        earlier = {EARLIER_MASK: env[EARLIER_MASK]} if EARLIER_MASK in env else {}
        return replace(place, env=place.env | earlier), replace(own, **added)

    def call(fn: Callable[..., Any], args: tuple[Any, ...], ranks: list[int]) -> list[Any]:
        return [describe(envs[rank]) if fn is process.describe else fn(*args) for rank in ranks]

    return msgspec.msgpack.encode(_gather(call, dict.fromkeys(envs, ""), False) if envs else [])


def examine_nodes(
    ask: Callable[[], Iterable[bytes]],
    hosts: Mapping[int, str],
    options: "Options",
    *,
    open_line: Callable[..., str],
) -> Report:
    """Report as `examine_pool` does, from the nodes' `describe_node`, which `ask` collects."""
    with ThreadPoolExecutor(1, "pool-doctor") as background:
        notebook = background.submit(_facts_here, False)
        found = [
            facts for node in ask() for facts in msgspec.msgpack.decode(node, type=list[Facts])
        ]
    by_rank = {facts.rank: facts for facts in found}
    workers = tuple(replace(by_rank[r], host=hosts[r]) for r in sorted(hosts) if r in by_rank)
    snapshot = GpuSnapshot(
        workers=workers, notebook=notebook.result(), pool=_pool_facts(options, hosts)
    )
    return Report(snapshot, open_line)


def _pool_facts(options: "Options", hosts: Mapping[int, str]) -> PoolFacts:
    return PoolFacts(
        scheduler=options.scheduler,
        gpus_per_node=options.gpus_per_node,
        gpus_per_worker=options.gpus_per_worker,
        host_order=options.gpu_order == "host",
        hosts=len(set(hosts.values())),
        has_setup=bool(options.setup),
        sets_mask=MASK in options.env,
    )


def _facts_here(deep: bool) -> Facts:
    def call(fn: Callable[..., Any], args: tuple[Any, ...], _: list[int]) -> list[Any]:
        return [fn(*args)]

    found = _gather(call, {0: socket.gethostname()}, deep)
    [facts] = _deepen(call, found, []) if deep else found
    return replace(facts, rank=None)


def _gather(call: Call, hosts: Mapping[int, str], deep: bool) -> list[Facts]:
    ranks = sorted(hosts)
    places, described = {}, {}
    for rank, answer in zip(ranks, call(process.describe, (), ranks), strict=True):
        places[rank], described[rank] = answer
    groups = group_ranks(ranks, lambda rank: _key(places[rank]))
    masks = {key: [_probed_mask(described[r]) for r in group] for key, group in groups.items()}
    leaders = [group[0] for group in groups.values()]
    surveys = call(_survey, (masks, deep, _driver_hints()), leaders)
    facts: dict[int, Facts] = {}
    for group, (found, lists) in zip(groups.values(), surveys, strict=True):
        for rank in group:
            facts[rank] = Facts(
                rank=rank,
                host=hosts[rank],
                surroundings=places[rank],
                process=described[rank],
                survey=found,
                cuda=_in_own_order(lists[_probed_mask(described[rank])], described[rank]),
            )

    if started := [rank for rank in ranks if _safe_to_ask(facts[rank])]:
        states = call(process.own_state, (), started)
        for rank, (held, error) in zip(started, states, strict=True):
            facts[rank] = replace(facts[rank], own=held, context_error=error)
    return [facts[rank] for rank in ranks]


def _key(place: Surroundings) -> bytes:
    return msgspec.json.encode(place, order="sorted")


def _survey(masks: Mapping[bytes, list[str | None]], deep: bool, hints: list[str]) -> object:
    # The default serves a worker whose own threads changed its environment a moment ago.
    everyone = [mask for group in masks.values() for mask in group]
    return survey.survey(masks.get(_key(process.surroundings()), everyone), deep, hints)


def _driver_hints() -> list[str]:
    """Folders that give this process its driver, for workers that find none."""
    loaded = mapped_library("libcuda.so")
    folders = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    return [folder for folder in (os.path.dirname(loaded or ""), *folders) if folder]


def _probed_mask(worker: ProcessFacts) -> str | None:
    """Choose the mask to probe.

    A pool's masks differ only in their order, so that one probe serves them all.
    """
    if worker.mask and worker.mask == worker.assigned_mask:
        return ",".join(sorted(worker.mask.split(",")))
    return worker.mask


def _in_own_order(cuda: Cuda, worker: ProcessFacts) -> Cuda:
    if worker.mask == _probed_mask(worker):
        return cuda
    entries = (worker.mask or "").split(",")
    listed = dict(zip(sorted(entries), cuda.devices, strict=False))
    return replace(cuda, devices=tuple(listed[entry] for entry in entries if entry in listed))


def _safe_to_ask(facts: Facts) -> bool:
    return facts.process.cuda_loaded and not (facts.cuda.trouble or facts.survey.unmasked.trouble)


def _deepen(call: Call, workers: list[Facts], others: list[Facts]) -> list[Facts]:
    groups: dict[bytes, list[Facts]] = defaultdict(list)
    for facts in workers:
        groups[_key(facts.surroundings)].append(facts)
    # In turn, since two groups may share an exclusive GPU.
    surveys = {key: _try_gpus(call, group, others) for key, group in groups.items()}
    return [replace(facts, survey=surveys[_key(facts.surroundings)]) for facts in workers]


def _try_gpus(call: Call, group: list[Facts], others: list[Facts]) -> Survey:
    leader = group[0]
    witnesses = [o for o in others if o.surroundings.machine == leader.surroundings.machine]
    uuids = sorted({uuid for facts in group for uuid in Case(facts, witnesses).granted_devices()})
    if not uuids:
        return replace(leader.survey, deep=Cuda())
    [(cuda, cupy)] = call(survey.try_gpus, (uuids,), [leader.rank or 0])
    libraries = dict(leader.survey.libraries)
    if cupy and (cupy.error or cupy.trouble):
        libraries["cupy"] = cupy
    elif cupy and "cupy" in libraries:
        libraries["cupy"] = replace(libraries["cupy"], computed=cupy.computed)
    return replace(leader.survey, deep=cuda, libraries=libraries)
