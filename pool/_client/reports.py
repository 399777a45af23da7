"""A pool's status, put into words, tables and errors."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from humanfriendly import format_timespan

from pool._client.connection import HeadConnection
from pool._client.output.notices import say
from pool._common import errors
from pool._common.errors import PoolError, WorkerLostError
from pool._common.frames import Frame, format_frames, with_cell_source
from pool._common.ranks import (
    format_ranks,
    group_ranks,
    name_ranks,
    plural,
    renewals_left,
    sentence,
)
from pool._common.tables import Table, Text
from pool._config import Options
from pool._protocol.control import JobInfo, PoolState, PoolStatus, WorkerInfo

RESTART_MPI = (
    "Run %pool restart. MPI cannot take in a new rank, so that replaces every worker and loses "
    "their variables: first save what you need from the Composites of workers that are well."
)


def _time_left(ends: float) -> str:
    return str(format_timespan(max(0, round(ends - time.time())), max_units=2))


def progress(status: PoolStatus, size: int) -> str:
    """One line on a pool that is not open yet."""
    job = status.job
    if job.id is None:
        return "Submitting the job"
    if status.state is PoolState.QUEUED:
        return f"{job.title} is {job.state}" + (f": {job.reason}" if job.reason else "")
    ready = sum(worker.is_ready for worker in status.workers.values())
    return f"{job.title} is running: {ready} of {plural(size, 'worker')} up"


def name_jobs(status: PoolStatus) -> str:
    """Like "Slurm jobs 17 and 18 (queued)"."""
    first, *rest = list(status.jobs.values()) or [status.job]
    if not rest:
        return first.title
    others = [f"{job.id}" + f" ({job.state})" * (job.state != "running") for job in rest]
    *ids, last = [first.id or "", *others]
    return f"{first.title.removesuffix(f' {first.id}')}s {', '.join(ids)} and {last}"


def notify(text: str) -> None:
    """Say something from the I/O thread, where a closed stream must not raise."""
    with contextlib.suppress(OSError, ValueError):
        say(text, error=True)


def gpu_failure(worker: WorkerInfo) -> str:
    """Words for a worker that still runs, though its GPU has failed. Empty for any other."""
    has_failed = worker.is_ready and worker.gpu_failure
    return f"its GPU has failed ({worker.gpu_failure})" if has_failed else ""


def _condition(worker: WorkerInfo) -> str:
    if worker.awaits_job:
        return "waiting for its job"
    state = "silent" if worker.is_silent else worker.state
    return gpu_failure(worker) or ": ".join(filter(None, [state, worker.reason]))


def status_table(head: HeadConnection, size: int, remote: bool, stuck: list[int]) -> Table:
    status, name = head.status, head.record.name
    if status.ending:
        return Table(f"Pool {name} is closed: {status.ending.reason}")
    if status.state is not PoolState.OPEN:
        return Table(f"Pool {name} is not open yet. {progress(status, size)}.")
    workers = status.workers

    def row(rank: int) -> tuple[str, str, str]:
        worker = workers[rank]
        gpus = f"{len(worker.gpus)} of {worker.physical}" if worker.physical else "none"
        is_stuck = rank in stuck
        return (
            worker.host,
            gpus,
            "still running an earlier block" if is_stuck else _condition(worker),
        )

    title = f"Pool {name}: {plural(size, 'worker')} "
    host = head.record.options.get("via") or "this machine"
    title += f"in {name_jobs(status)}" if remote else f"on {host}"
    if status.deadline:
        title += f", {_time_left(status.deadline)} left"
    if head.record.options.get("renew"):
        title += f", {renewals_left(status.renewals)}"
    rows = [[format_ranks(ranks), *cells] for cells, ranks in group_ranks(workers, row).items()]
    hurt = stuck or any(worker.needs_repair for worker in workers.values())
    advice = "%pool repair replaces the workers that are not ready."
    if head.record.options.get("mpi"):
        advice = "%pool restart replaces all workers: MPI cannot take in new ones."
    alerts = [place for place, cells in enumerate(rows) if cells[-1] != "ready"] if hurt else []
    return Table(title, ["workers", "host", "GPUs", "state"], rows, advice if hurt else "", alerts)


def short_of_gpus(workers: Mapping[int, WorkerInfo]) -> list[int]:
    """The ranks on hosts that have GPUs which none of the pool's workers can use."""
    given: dict[str, set[str]] = defaultdict(set)
    for worker in workers.values():
        given[worker.host].update(gpu.uuid for gpu in worker.gpus)
    return [rank for rank, worker in workers.items() if len(given[worker.host]) < worker.physical]


def gpu_gap(workers: Mapping[int, WorkerInfo]) -> str | None:
    def count(rank: int) -> tuple[int, int]:
        return len(workers[rank].gpus), workers[rank].physical

    gaps = [
        f"{name_ranks(ranks)} can use {usable} of {'their' if len(ranks) > 1 else 'its'} host's "
        f"{plural(physical, 'GPU')}"
        for (usable, physical), ranks in group_ranks(short_of_gpus(workers), count).items()
    ]
    return f"{sentence('; '.join(gaps))}. %pool doctor says why." if gaps else None


def gpu_table(workers: Mapping[int, WorkerInfo], own_count: int) -> Table:
    def row(rank: int) -> tuple[str, ...]:
        worker = workers[rank]
        if not worker.identity:
            return worker.host, "", worker.state.value, ""
        names = [f"{gpu.name} ({gpu.pci})" for gpu in worker.gpus]
        usable = f"{len(names)} of {worker.physical}"
        return worker.host, usable, ", ".join(names[:1]) or "none", ", ".join(names[1:])

    rows = [[format_ranks(ranks), *cells] for cells, ranks in group_ranks(workers, row).items()]
    headers = ["workers", "host", "usable", "default GPU", "other GPUs"]
    if not any(cells[-1] for cells in rows):
        headers, rows = headers[:-1], [cells[:-1] for cells in rows]
    title = f"This process can use {plural(own_count, 'GPU')}."
    return Table(title, headers, rows, gpu_gap(workers) or "")


def stacks(workers: Mapping[int, WorkerInfo], frames_by_rank: Mapping[int, Any]) -> Text:
    def describe(rank: int) -> str:
        if not workers[rank].is_ready:
            return _condition(workers[rank])
        if not (found := frames_by_rank.get(rank)):
            return f"no answer from {workers[rank].host}"
        frames = [Frame(*frame) for frame in found]
        functions = {frame.function for frame in frames}
        if "run_users_code" in functions:
            return "\n".join(["running", *format_frames(frames)])
        is_waiting = functions & {"serve_clients_until", "next_request"}  # the second is 0.1's
        if is_waiting and not functions & {"do_apply", "do_execute"}:
            return "idle"
        return "\n".join(["busy", *format_frames(frames, whole=True)])

    groups = group_ranks(workers, describe)
    return Text(
        "\n".join(f"[{format_ranks(r)}] {text}" for text, r in groups.items()) or "No workers yet."
    )


def ended_error(head: HeadConnection) -> PoolError:
    """The error that says why a pool is no longer there."""
    ending = head.status.ending
    assert ending is not None
    kind = errors.named(ending.error)
    text = sentence(ending.reason)
    if kind in (errors.PoolClosedError, WorkerLostError):
        reason = ending.reason.rstrip(".")
        text = f"The pool is closed: {reason}. To open a new one: {head.record.line}"
    if ending.leftover:
        text += f"\n{ending.leftover}"
    if kind is WorkerLostError:
        return WorkerLostError(text, dict.fromkeys(head.status.workers, ending.reason))
    error: PoolError = kind(text)
    return error


def lost_error(reasons: Mapping[int, str], workers: Mapping[int, WorkerInfo]) -> WorkerLostError:
    groups = group_ranks(reasons, lambda r: (workers[r].host, with_cell_source(reasons[r])))
    lines = [f"Lost {name_ranks(r)} on {host}: {reason}." for (host, reason), r in groups.items()]
    is_node_gone = any(workers[rank].beyond_repair for rank in reasons)
    if is_node_gone and not any(worker.mpi for worker in workers.values()):
        lines.append(
            "Run %pool repair, which queues a new job for what was lost. The others keep their "
            "variables, and `%%spmd --ranks` still works on them."
        )
    elif is_node_gone:
        lines.append(
            "No replacement can start there. Save what you need from the other workers (Composites "
            "and `%%spmd --ranks` still work), then %pool close and open a new pool."
        )
    elif any(workers[rank].mpi for rank in reasons):
        lines.append(RESTART_MPI)
    else:
        lines.append("Run %pool repair to replace what was lost. The others keep their variables.")
    return WorkerLostError("\n".join(lines), reasons)


class SilenceNotice:
    """Says when the head or a node has gone silent while work waits for it, and when it is back."""

    def __init__(self, head: HeadConnection) -> None:
        self._head = head
        self._said = ""
        self._ticks = 0

    def tick(self, is_in_use: bool) -> None:
        text = self._trouble()
        self._ticks = self._ticks + 1 if text else 0
        # A cut that heals at once is not worth a word.
        is_due = (is_in_use and self._ticks > 4) if text else not self._has_losses()
        if text != self._said and (is_due or not text):
            self._said = text
            if is_due:
                notify(text or "The connection is back, and nothing was lost.")

    def _has_losses(self) -> bool:
        status = self._head.status
        return bool(status.ending) or any(w.beyond_repair for w in status.workers.values())

    def _trouble(self) -> str:
        head, link = self._head, self._head.link
        if link is not None and head.is_silent:
            if link.prompts.is_waiting and not head.has_waiters:
                return (
                    f"ssh to {link.host} wants a password or a code. If you are not asked for it, "
                    "interrupt, and run any %%spmd cell. The workers go on meanwhile."
                )
            if "denied" in link.trouble:
                return link.trouble
            return (
                f"Waiting for the connection to {link.host}. The workers go on meanwhile, and it "
                "is made again by itself. Interrupt to stop waiting."
            )
        patience = format_timespan(head.record.options.get("patience", Options.patience))
        waiting = f"Waiting for up to {patience}; interrupt to stop waiting."
        if head.is_silent:
            return f"The pool's head process does not answer. {waiting}"
        hosts = sorted({worker.host for worker in head.status.workers.values() if worker.is_silent})
        return f"Nothing has been heard from {', '.join(hosts)}. {waiting}" if hosts else ""


class TimeLimitWarning:
    """Warns once as a job's time limit nears, and once more at the next use of the pool.

    While the pool may be renewed, its head says what happens instead.
    """

    def __init__(self, head: HeadConnection) -> None:
        self._head = head
        self._margins: dict[str | None, float] = {}  # by the job's id; 0 once it is warned of
        self._due_again: JobInfo | None = None

    def tick(self) -> None:
        status = self._head.status
        if status.state is not PoolState.OPEN:
            return
        for job in status.jobs.values():
            if job.ends is not None:
                left = job.ends - time.time()
                margin = self._margins.setdefault(job.id, min(600, max(45, left / 10)))
                if margin and left < margin and job.ends <= (status.deadline or 0):
                    self._margins[job.id], self._due_again = 0, job
                    self._warn(job)

    def repeat(self) -> None:
        """Warn again, since the first warning may be under a cell that nobody was looking at."""
        job, self._due_again = self._due_again, None
        if job and (job.ends or 0) > time.time() and not self._head.is_closed:
            self._warn(job)

    def _warn(self, job: JobInfo) -> None:
        notify(
            f"{job.title} reaches its time limit in {_time_left(job.ends or 0)}, and the "
            "workers' data goes with it. Interrupt any running cell, then gather or save what "
            "you need."
        )
