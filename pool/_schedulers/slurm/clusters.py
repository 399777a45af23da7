"""Which of a site's clusters a job goes to, where one login node serves several."""

import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pool._common.errors import ConfigError
from pool._config.options import Options
from pool._schedulers.base import JobRequest

_VARIABLES = ("SLURM_CLUSTERS", "SBATCH_CLUSTERS")  # as for sbatch, the first one wins


def asked(options: Options) -> str | None:
    """The value of -M in `scheduler_args`: one name, several with commas, or `all`."""
    words, names = iter(options.scheduler_args), None
    for word in words:
        if found := re.fullmatch(r"-M(.*)|--clusters?(?:=(.*))?", word):
            names = found[1] or found[2] or next(words, "")
            if not names or names.startswith("-"):
                raise ConfigError(
                    f"{word} in scheduler_args needs a cluster's name, like "
                    "--scheduler-args='-M NAME'. `sacctmgr list clusters` shows them."
                )
    return names


def is_several(names: str | None) -> bool:
    return names is not None and ("," in names or names == "all")


def with_variable(options: Options) -> Options:
    """Turn this process's choice into an argument, so that it is recorded for all others."""
    names = next(filter(None, map(os.environ.get, _VARIABLES)), None)
    if not names or asked(options):
        return options
    return replace(options, scheduler_args=(*options.scheduler_args, f"--clusters={names}"))


def remember(request: JobRequest, name: str) -> None:
    """Keep the cluster that sbatch named. On any other, the same id is another job."""
    with suppress(OSError):  # the job is queued, and its id must not be lost over this
        _path(request).write_text(name)


def of_job(request: JobRequest) -> str | None:
    """Read which cluster a job went to. None for this machine's own cluster."""
    try:
        return _path(request).read_text() or asked(request.options)
    except OSError:
        return asked(request.options)


def _path(request: JobRequest) -> Path:
    return request.folder / "cluster.txt"
