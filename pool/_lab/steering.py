"""What the panel does to a pool, and asks of it. Each function blocks until it is done."""

import shlex
from pathlib import Path
from typing import Any

from pool._client.control import Control, close_from_outside
from pool._client.launch import PoolRequest
from pool._common.errors import ConfigError, PoolError
from pool._common.logs import log_files
from pool._common.ranks import name_ranks, parse_rank
from pool._common.timeouts import SILENCE_SECONDS
from pool._config import from_plain, list_profiles
from pool._config.profiles import BUILT_IN, ProfileInfo
from pool._lab.logs import read_logs
from pool._lab.watching import control, watch
from pool._lab.words import for_panel, job_left
from pool._protocol.control import Activity, PoolState
from pool._schedulers import Priorities
from pool._state.pools import PoolRecord, read_record


def profiles(folder: Path) -> list[dict[str, Any]]:
    """Those that a kernel in `folder` can open: the user's own first."""
    found = sorted(list_profiles(folder), key=lambda profile: profile.source == BUILT_IN)
    return [
        {"name": profile.name, "word": shlex.quote(profile.name), "summary": _summary(profile)}
        for profile in found
        if profile.name.isprintable()  # it becomes part of one line in a cell
    ]


def _summary(profile: ProfileInfo) -> str:
    if profile.source == BUILT_IN or profile.scheduler == "?":  # these speak for themselves
        return profile.summary
    return f"--scheduler {profile.scheduler} {profile.summary}".rstrip()


def close(record: PoolRecord) -> str:
    """End the pool and its job, or the job that an earlier close has left."""
    try:
        close_from_outside(record, "it was closed from the JupyterLab panel")
    except PoolError:
        if (record := read_record(record.name)).leftover:
            raise PoolError(job_left(record)) from None
        raise
    return f"The pool {record.name} is closed."


def repair(record: PoolRecord) -> str:
    pool, activity = _open(record)
    stuck = watch(record).stuck(activity, afresh=True)
    if not (hurt := pool.head.status.needing_repair(stuck)):
        return "No worker needs repair."
    ranks = pool.replace(hurt, afresh=False, awaits_job=False)
    said = [f"Replaced {name_ranks(ranks)}."] if ranks else []
    if waiting := sorted({*hurt} - {*ranks}):
        said.append(f"Queued {pool.head.status.job.title} for {name_ranks(waiting)}.")
    return " ".join([*said, "The others keep their variables."])


def restart(record: PoolRecord) -> str:
    pool, _ = _open(record)
    pool.replace(sorted(pool.head.status.workers), afresh=True, awaits_job=False)
    return f"Replaced every worker of {record.name}."


def priorities(record: PoolRecord) -> dict[str, Any]:
    return _describe(control(record).priorities())


def set_priority(record: PoolRecord, level: str) -> dict[str, Any]:
    return _describe(control(record).set_priority(level))


def _describe(found: Priorities) -> dict[str, Any]:
    return {"level": str(found.level), "choices": found.choices, "text": for_panel(repr(found))}


def hold(record: PoolRecord, *, held: bool) -> str:
    return f"{control(record).hold(held=held)} is {'held' if held else 'released'}."


def log(record: PoolRecord, rank: str | None) -> str:
    files = log_files(record.folder, _rank(record, rank))
    return read_logs({f"[{label}] " if rank is None else "": path for label, path in files.items()})


def stacks(record: PoolRecord, rank: str | None) -> str:
    return control(record).stacks(_rank(record, rank))


def doctor(record: PoolRecord) -> str:
    """The report as HTML."""
    from pool._doctor.gpu.examine import examine_nodes

    _open(record)
    watched, options = watch(record), from_plain(record.options)
    workers = watched.head.status.workers
    if not (hosts := {rank: workers[rank].host for rank in watched.ready()}):
        raise PoolError("No worker is left to examine. Repair the pool first.")
    is_named = f"--name {record.name}" in record.line
    asked = PoolRequest(options, record.name if is_named else None, record.keep, record.given)
    return examine_nodes(watched.gpu_facts, hosts, options, open_line=asked.line)._repr_html_()


def dashboard_address(record: PoolRecord) -> str:
    if not (address := _open(record)[1].dashboard):
        raise ConfigError(f"Dask has not started on {record.name}. Run %pool dask in its notebook.")
    return address


def _rank(record: PoolRecord, word: str | None) -> int | None:
    return None if word is None else parse_rank(word, record.workers)


def _open(record: PoolRecord) -> tuple[Control, Activity]:
    """The control of a pool whose workers have started, and its latest activity."""
    pool = control(record)
    pool.raise_if_ended()
    if not (activity := watch(record).activity(SILENCE_SECONDS)):
        raise PoolError(f"The head process of {record.name} does not answer. Close the pool.")
    pool.raise_if_ended()
    if pool.head.status.state is not PoolState.OPEN:
        raise PoolError(f"The workers of {record.name} have not started yet. Try again then.")
    return pool, activity
