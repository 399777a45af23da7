"""What the panel shows of pools. Fields are picked one by one, so that no key can slip out."""

import contextlib
import json
import time
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pool._client.reports import gpu_failure, short_of_gpus
from pool._common.errors import PoolError
from pool._common.ranks import group_ranks, plural
from pool._config import from_plain
from pool._lab.watching import BUSY_SECONDS, PoolObserver, watch
from pool._lab.words import job_left, sentence
from pool._protocol.control import PoolState, WorkerInfo, WorkerState
from pool._schedulers import get_scheduler
from pool._state.pools import PoolRecord, all_records, pools_folder, read_record
from pool._state.runs import runs_by_pool

_RECENTLY_CLOSED = 5
_SILENT_SECONDS = 4.0


def of_kernel(kernel: str, notebook: Path | None = None) -> dict[str, Any] | None:
    """The kernel's pool. Given its `notebook`, else the last one that it had, if that has ended.

    It asks no node and no scheduler.
    """
    for path in pools_folder().glob("*/owner.json"):
        try:
            record = read_record(path.parent.name)
        except PoolError:
            continue
        if (owner := record.owner()) and owner.kernel == kernel and record.is_open:
            return _describe(record, False)
    if notebook is None or (last := _last_pool(kernel, notebook)) is None:
        return None
    if last.is_open:  # one that is not kept is about to notice that its kernel has gone
        is_closing = last.is_here and not last.keep and not last.owner()
        return _describe(last, False) | {"state": "closing"} if is_closing else None
    return _describe(last, False)


def _last_pool(kernel: str, notebook: Path) -> PoolRecord | None:
    """A kernel's id outlasts a restart and a renaming, and a notebook's path outlasts kernels."""
    claims = []
    for path in pools_folder().glob("*/kernel-*.json"):
        with contextlib.suppress(OSError, ValueError, PoolError):
            is_own = path.stem == f"kernel-{kernel}"
            if is_own or Path(json.loads(path.read_text())).resolve() == notebook:
                claims.append((path.stat().st_mtime, read_record(path.parent.name)))
    return max(claims, key=lambda claim: claim[0])[1] if claims else None


def overview(expanded: Collection[str]) -> list[dict[str, Any]]:
    """Open ones, newest first, then the last to close. Only `expanded` ones have their workers."""
    records, runs = all_records()[::-1], runs_by_pool()
    closed = sorted(filter(_is_over, records), key=_closed_at, reverse=True)[:_RECENTLY_CLOSED]
    shown = [record for record in records if not _is_over(record)] + closed

    def describe(record: PoolRecord) -> dict[str, Any]:
        run, since = runs.get(record.name, (None, 0.0))
        # An earlier use was of another pool of this name. The margin is for hosts' clocks.
        is_its_run = since > record.opened - 60
        return _describe(record, record.name in expanded) | {"run": run if is_its_run else None}

    with ThreadPoolExecutor(8) as threads:  # so that a frozen pool does not hold up the rest
        return list(threads.map(describe, shown))


def _is_over(record: PoolRecord) -> bool:
    return record.closed and not record.leftover


def _closed_at(record: PoolRecord) -> float:
    """Closing is the last change to a record."""
    try:
        return (record.folder / "record.json").stat().st_mtime
    except OSError:  # a new pool is taking its name
        return record.opened


def _describe(record: PoolRecord, expanded: bool) -> dict[str, Any]:
    owner = None if record.closed else record.owner()
    pool: dict[str, Any] = {
        "name": record.name,
        "opened": record.opened,
        "closed": _closed_at(record) if record.closed else None,
        "run": None,
        "keep": record.keep,
        "mpi": bool(record.options.get("mpi")),
        "owner": owner and {"pid": owner.pid, "kernel": owner.kernel},
        "profile": "",
        "size": 0,
        "job": None,
        "renewals": None,
        "reason": "",
        "hosts": [],
        "ready": 0,
        "hurt": 0,
        "secondsLeft": None,
        "gpuGap": "",
        "dashboard": False,
    }
    try:
        options = from_plain(record.options)
        scheduler = get_scheduler(options.scheduler)
        pool |= {"profile": options.profile, "size": record.workers}
        pool["renewals"] = record.renewals if options.renew and not record.closed else None
        if scheduler.remote and record.jobs:
            ids = list(record.living_jobs.values()) or record.jobs[-1:]
            pool["job"] = {
                "title": f"{scheduler.title} job{'s' * (len(ids) > 1)} {', '.join(ids)}",
                "hasPriority": scheduler.scale is not None,
                "canHold": scheduler.can_hold,
            }
        return pool | _condition(record, expanded)
    except PoolError as error:  # such as a scheduler's package that only the kernel has
        return pool | {"state": "closed" if record.closed else "unknown", "reason": str(error)}


def _condition(record: PoolRecord, expanded: bool) -> dict[str, Any]:
    if record.leftover:
        return {"state": "job left", "reason": job_left(record)}
    if record.closed:
        reason = record.ending or "its head process ended without saying why. See its Logs"
        return {"state": "closed", "reason": sentence(reason)}
    if not record.is_here:
        return {"state": "elsewhere", "reason": f"Only {record.host} can see its workers."}
    if not record.is_open:
        if not record.pid and time.time() - record.opened < 60:
            return {"state": "starting"}
        return {"state": "abandoned", "reason": "Its head is gone. Close it to end its job."}
    watched = watch(record)
    activity, status = watched.activity(), watched.head.status
    if status.ending:
        return {"state": "closing", "reason": sentence(status.ending.reason)}
    if not activity and not record.jobs:
        return {"state": "starting"}
    if not activity or watched.silent_seconds > _SILENT_SECONDS:
        return {"state": "connecting", "reason": "Waiting for its head process to answer."}

    workers, job = status.workers, status.job
    hurt = status.needing_repair(watched.stuck(activity))
    word = "degraded" if hurt else "busy" if activity.idle < BUSY_SECONDS else "idle"
    if status.state is not PoolState.OPEN:
        word = job.state if status.state is PoolState.QUEUED else "starting"
    elif job.state == "suspended":
        word = "suspended"
    elif status.awaits_job() or not any(
        worker.is_ready or worker.is_down for worker in workers.values()
    ):
        word = job.state if job.state in ("queued", "held") else "starting"
    return {
        "state": word,
        "reason": sentence(job.reason) if word in ("queued", "held", "suspended") else "",
        "ready": sum(worker.is_ready and rank not in hurt for rank, worker in workers.items()),
        "hurt": len(hurt),
        "secondsLeft": status.deadline and max(0, round(status.deadline - time.time())),
        "gpuGap": _gpu_gap(workers),
        "dashboard": bool(activity.dashboard),
        "hosts": _hosts(watched, workers, hurt) if expanded else [],
    }


def _gpu_gap(workers: dict[int, WorkerInfo]) -> str:
    """Like "1 of 2 GPUs", over the hosts where the pool lacks some."""
    given: dict[str, set[str]] = {}
    physical = {}
    for worker in map(workers.__getitem__, short_of_gpus(workers)):
        given.setdefault(worker.host, set()).update(gpu.uuid for gpu in worker.gpus)
        physical[worker.host] = worker.physical
    usable, total = sum(map(len, given.values())), sum(physical.values())
    return f"{usable} of {plural(total, 'GPU')}" if given else ""


def _hosts(
    watched: PoolObserver, workers: dict[int, WorkerInfo], hurt: list[int]
) -> list[dict[str, Any]]:
    nodes = watched.usage() if watched.ready() else []
    usage = {rank: (own, node) for node in nodes for rank, own in node.workers.items()}
    by_host = group_ranks(workers, lambda rank: workers[rank].host or "no host yet")

    def describe_host(name: str, ranks: list[int]) -> dict[str, Any]:
        own = {rank: workers[rank] for rank in ranks}
        node = next((usage[rank][1] for rank in own if rank in usage), None)
        loads = {load["uuid"]: load for load in node.gpus} if node else {}
        gpus = {gpu for worker in own.values() for gpu in worker.gpus}
        return {
            "name": name,
            "gpuGap": _gpu_gap(own),
            "gpuTrouble": node.gpu_trouble if node else "",
            "gpus": [
                {"use": None, "used": None} | asdict(gpu) | loads.get(gpu.uuid, {})
                for gpu in sorted(gpus, key=lambda gpu: (gpu.pci, gpu.uuid))
            ],
            "workers": [describe_worker(rank, worker) for rank, worker in own.items()],
        }

    def describe_worker(rank: int, worker: WorkerInfo) -> dict[str, Any]:
        state, reason = worker.state.value, worker.reason
        is_measured = rank in usage and worker.state is not WorkerState.LOST
        cpu, memory = usage[rank][0] if is_measured else (None, None)
        if failure := gpu_failure(worker):
            state, reason = "failed", failure
        elif worker.awaits_job:
            reason = "it waits for its job"
        elif worker.is_ready and rank in hurt:
            state, reason = "stuck", "it is still running an earlier block"
        return {
            "rank": rank,
            "state": state,
            "reason": sentence(reason),
            "cpu": cpu,
            "memory": memory,
            "gpu": next((gpu.uuid for gpu in worker.gpus), None),
        }

    return [describe_host(name, ranks) for name, ranks in by_host.items()]
