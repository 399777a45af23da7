"""What `pool run` and `pool submit` change about the pools that their notebook opens."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pool._client.launch import RUN_VARIABLE, PoolRequest, WorkerCount
from pool._client.output import say
from pool._common.logs import log_files
from pool._config import from_plain
from pool._config.table import normalise, read_settings
from pool._schedulers import checks
from pool._schedulers.local import NEEDS_A_SCHEDULER
from pool._state.pools import PoolRecord
from pool._state.runs import Run, read_run

_FOR_THE_QUEUE = (
    "time",
    "queue",
    "account",
    "priority",
    "scheduler_args",
    "renew",
    *checks.SPECIAL,
)
_NOT_LOCAL = tuple(dict.fromkeys([*NEEDS_A_SCHEDULER, *_FOR_THE_QUEUE]))


def overridden(
    line: tuple[str | None, WorkerCount, Mapping[str, Any]],
    profile: str | None,
    flags: Mapping[str, Any],
) -> tuple[PoolRequest, list[str]]:
    """The open line's profile, size and options under the command's, and notes for the user."""
    own_profile, workers, options = line
    given = {normalise(key): value for key, value in options.items()}
    if profile:
        given.pop("scheduler", None)
    if "env" in flags and given.get("env"):
        own, added = (read_settings({"env": side["env"]})["env"] for side in (given, flags))
        flags = {**flags, "env": own | added}
    merged = {**given, **flags}
    workers = merged.pop("workers", workers)
    request = PoolRequest.read(profile or own_profile, workers, None, False, merged)
    # Trying a cluster's notebook on a laptop must need no edit.
    if request.options.scheduler == "local" and (profile or "scheduler" in flags):
        dropped = [key for key in checks.given(request.options, _NOT_LOCAL) if key not in flags]
        if dropped:
            note = checks.note_dropped("The workers are local", dropped)
            return _without(request, dropped), [note]
    return request, []


def _without(request: PoolRequest, keys: Iterable[str]) -> PoolRequest:
    keys = list(keys)
    given = {key: value for key, value in request.given.items() if key not in keys}
    return replace(request, options=checks.without(request.options, keys), given=given)


def _current_run() -> Run:
    return read_run(Path(os.environ[RUN_VARIABLE]))


def read_request(
    profile: str | None,
    workers: WorkerCount,
    name: str | None,
    keep: bool,
    options: Mapping[str, Any],
) -> PoolRequest:
    """`PoolRequest.read`, in a run's kernel."""
    run = _current_run()
    if run.options is None and not run.profile and not run.flags:
        return PoolRequest.read(profile, workers, name, keep, options)
    request, notes = overridden((profile, workers, options), run.profile, run.flags)
    if run.options is None:
        request = replace(request, name=name, keep=keep)
        notes.insert(0, f"`pool run` changed this to: {request.line()}")
    else:
        request = _inside_job(request, run)
        # The runs of a sweep would fight over a name, and no pool can outlive its job.
        notes = ["--name and --keep do not apply in a submitted run."] if name or keep else []
    for note in notes:
        say(note)
    return request


def _inside_job(request: PoolRequest, run: Run) -> PoolRequest:
    assert run.options is not None
    job, size = from_plain(run.options), request.options.workers
    assert job.workers is not None
    if size is None or size.minimum <= job.workers.minimum <= size.maximum:
        size = job.workers
    is_local = job.scheduler == "local"
    request = _without(request, _NOT_LOCAL if is_local else _FOR_THE_QUEUE)
    if is_local and not job.gpus_per_worker:
        request = _without(request, ["gpus_per_worker"])
    # A scheduler uses the allocation that it is asked from. `cluster` might find another one.
    options = replace(request.options, scheduler=job.scheduler, workers=size)
    if options.idle_timeout is None:  # the job is paid for whether or not its pool is open
        options = replace(options, idle_timeout=float("inf"))
    return replace(request, options=options)


def announce(record: PoolRecord) -> None:
    """Tell the run's console whose logs to follow."""
    # Workers may have printed already: in an earlier notebook, if the pool was kept.
    logs = log_files(record.folder)
    sizes = {int(label): path.stat().st_size for label, path in logs.items() if label.isdigit()}
    _current_run().note_pool(record.name, sizes)
