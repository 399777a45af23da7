"""Refusing a pool that this host's limits cannot hold, before anything starts.

Past a limit, ZeroMQ aborts or retries in silence, and the kernel kills processes, the notebook
perhaps among them. docs/scale.md has the measurements behind these costs.
"""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import psutil

from pool._common.errors import ConfigError
from pool._common.machine import soft_limit
from pool._common.ranks import plural

_CGROUP_FILES = {
    "memory": {"": "{}/memory.max", "memory": "memory{}/memory.limit_in_bytes"},
    "pids": {"": "{}/pids.max", "pids": "pids{}/pids.max"},
}


class _Cost(NamedTuple):
    """How much of one resource a pool takes."""

    unit: str
    fixed: int
    each: int  # for each worker


# With blocks, loops and Dask all in use; memory is that of idle workers.
_FILES = _Cost("open files in one process", 100, 10)
_THREADS = _Cost("threads", 40, 12)
_MEMORY = _Cost("MB of memory", 100, 20)


class _Limit(NamedTuple):
    """One of this host's limits."""

    cost: _Cost
    room: int
    source: str
    remedy: str


def require_room(workers: int, *, local: bool) -> None:
    """Refuse a pool that is too large for this host.

    Local workers run on this host. Others only have their connections here.
    """
    limits = [*_file_limits(), *(_local_limits(workers) if local else ())]
    fits = {limit: (limit.room - limit.cost.fixed) // limit.cost.each for limit in limits}
    if fits and (most := min(fits.values())) < workers:
        cost, room, source, remedy = min(fits, key=fits.__getitem__)
        fewer = f"ask for at most {plural(most, 'worker')}, or " if most > 0 else ""
        raise ConfigError(
            f"A pool of {plural(workers, 'worker')} needs {cost.fixed + cost.each * workers:,} "
            f"{cost.unit}, but {source} leaves {max(0, room):,}. Nothing was started: "
            f"{fewer}{remedy}."
        )


def cgroup_limit(kind: Literal["memory", "pids"]) -> int | None:
    """The tightest limit on this process's cgroup or above it, in either version of cgroups."""
    return min((limit for limit, _ in _cgroup_limits(kind)), default=None)


def _cgroup_limits(kind: Literal["memory", "pids"]) -> Iterator[tuple[int, Path]]:
    files, memberships = _CGROUP_FILES[kind], []
    with contextlib.suppress(OSError):
        memberships = Path("/proc/self/cgroup").read_text().splitlines()
    for _, controller, group in (line.split(":", 2) for line in memberships):
        for level in (Path(group), *Path(group).parents) if controller in files else ():
            path = Path(f"/sys/fs/cgroup/{files[controller].format(level)}")
            with contextlib.suppress(OSError, ValueError):  # no limit reads "max"
                yield int(path.read_text()), path


def _file_limits() -> Iterator[_Limit]:
    if (files := soft_limit("RLIMIT_NOFILE")) is not None:
        yield _Limit(_FILES, files, "`ulimit -n`", "raise that limit before Jupyter starts")


def _local_limits(workers: int) -> Iterator[_Limit]:
    elsewhere = "use a scheduler: %pool open cluster"
    if sys.platform != "linux":  # elsewhere swap grows on demand, and there are no cgroups
        return
    free = psutil.virtual_memory().available + psutil.swap_memory().free
    yield _Limit(_MEMORY, free // 10**6, "what runs on this machine", elsewhere)
    if (memory := cgroup_limit("memory")) is not None:
        yield _Limit(_MEMORY, memory // 10**6, "the limit of this job or container", elsewhere)
    for most, path in _cgroup_limits("pids"):
        room = most - int(path.with_name("pids.current").read_text())
        yield _Limit(_THREADS, room, f"the limit in {path}", elsewhere)
    # Linux counts threads against this limit, and lets root pass.
    if os.getuid() and (tasks := soft_limit("RLIMIT_NPROC")):
        everyones = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[2])
        if tasks - everyones < _THREADS.fixed + _THREADS.each * workers:  # else, why count?
            remedy = "raise that limit before Jupyter starts"
            yield _Limit(_THREADS, tasks - _own_threads(), "`ulimit -u`", remedy)


def _own_threads() -> int:
    found = (process.info for process in psutil.process_iter(["uids", "num_threads"]))
    return sum(p["num_threads"] or 0 for p in found if p["uids"] and p["uids"].real == os.getuid())
