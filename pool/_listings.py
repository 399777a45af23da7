"""What can be asked without a pool."""

import time
from typing import Any

from pool._config import from_plain, list_profiles
from pool._config.profiles import BUILT_IN
from pool._errors import ConfigError
from pool._gpu import visible_gpus
from pool._records import all_records
from pool._tables import Table


def gpu_count() -> int:
    """How many GPUs CUDA gives the calling process. CUDA itself is not started here."""
    return len(visible_gpus())


def check_topic(topic: str, target: str | None = None, deep: bool = False) -> None:
    if topic not in ("gpu", "env", "network"):
        raise ConfigError(
            f"The doctor has no topic {topic!r}. It has: gpu, env, network. To try a module or "
            "program, put `env` before its name."
        )
    if target is not None and topic != "env":
        raise ConfigError(f"Only `doctor env` takes a module or program, such as {target!r}.")
    if deep and topic != "gpu":
        raise ConfigError("Only `doctor gpu` has a deep check.")


def doctor(topic: str = "gpu", target: str | None = None, *, deep: bool = False) -> Any:
    """A report on the calling process, as `Pool.doctor` gives one on the workers."""
    check_topic(topic, target, deep)
    if topic == "env":
        from pool import _environment

        return _environment.examine_here(target)
    if topic == "network":
        from pool import _network

        return _network.examine_here()
    from pool._doctor import examine_here

    return examine_here(deep=deep)


def profiles() -> Table:
    """The profiles that `open` accepts."""
    own_first = sorted(list_profiles(), key=lambda profile: profile.source == BUILT_IN)
    rows = [[p.name, p.scheduler, p.summary, p.source] for p in own_first]
    return Table("", ["profile", "scheduler", "settings", "from"], rows)


def pools() -> Table:
    """This user's open pools."""
    rows = []
    for record in filter(lambda record: record.is_open, all_records()):
        options = from_plain(record.options)
        job = "local" if options.scheduler == "local" else f"{options.scheduler} {record.job_id}"
        opened = time.strftime("%Y-%m-%d %H:%M", time.localtime(record.opened))
        kept = "yes" if record.keep else "no"
        rows.append([record.name, str(options.workers), job, record.host, opened, kept])
    headers = ["name", "workers", "job", "opened on", "at", "kept"]
    return Table("" if rows else "No pool is open.", headers, rows)
