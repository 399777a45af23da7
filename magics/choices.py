"""The values that completion offers. Where any number would do, a few show how to write it."""

import dataclasses
import glob
import inspect
import os
import shlex
from collections.abc import Callable, Iterable

import psutil

import pool
from pool._config import list_profiles
from pool._config.schedulers import scheduler_names
from pool._config.values import LEVELS, SESSIONS

_MOST_PATHS = 200


def _profiles() -> list[str]:
    """List the profiles' names, the user's own first."""
    return sorted((profile.name for profile in list_profiles()), key=scheduler_names().__contains__)


def _kept_pools() -> list[str]:
    from pool._state.pools import all_records

    return [record.name for record in all_records() if record.keep and record.is_open]


def _ranks() -> list[str]:
    found = pool.current()
    return [str(rank) for rank in range(found.size if found else 0)]


# By an argument's destination.
_CHOICES: dict[str, Callable[[], Iterable[str]]] = {
    **dict.fromkeys(["words", "profile"], _profiles),
    **dict.fromkeys(["priority", "level"], lambda: LEVELS),
    **dict.fromkeys(["rank", "ranks"], _ranks),
    **dict.fromkeys(["time", "timeout"], lambda: ["10m", "30m", "1h", "8h"]),
    "idle_timeout": lambda: ["30m", "2h", "never"],
    "memory_per_worker": lambda: ["500M", "2G", "8G"],
    "largest": lambda: ["64KiB", "4MiB", "64MiB"],
    "topic": lambda: ["gpu", "env", "network"],
    "scheduler": scheduler_names,
    "session": lambda: SESSIONS,
    "interface": psutil.net_if_addrs,
    "kept": _kept_pools,
}
_PATHS = ("files", "python", "ca_file")


def choices_for(destination: str, typed: str) -> list[str]:
    """List the values to offer for an argument, of which `typed` is the start."""
    if destination in _PATHS:
        return _paths(typed)
    return [shlex.quote(choice) for choice in _CHOICES.get(destination, list)()]


def _paths(typed: str) -> list[str]:
    folder = typed[: typed.rfind("/") + 1]
    paths = sorted(glob.glob(f"{glob.escape(os.path.expanduser(typed))}*"))[:_MOST_PATHS]
    return [folder + shlex.quote(os.path.basename(p)) + "/" * os.path.isdir(p) for p in paths]


def members_of_spmd(part: str | None) -> list[tuple[str, str]]:
    """The names and kinds in `spmd`, or in `spmd.<part>`."""
    import numpy as np

    if part == "gpu":
        return [(field.name, "property") for field in dataclasses.fields(pool.Gpu)]
    # CuPy has NumPy's names.
    owners = {None: type(pool.spmd), "rng": np.random.Generator, "xp": np}
    members = sorted(vars(owners[part]).items()) if part in owners else []
    return [
        (
            name,
            "module" if inspect.ismodule(value) else "function" if callable(value) else "property",
        )
        for name, value in members
        if not name.startswith("_")
    ]
