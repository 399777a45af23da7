"""What every scheduler checks before it starts anything."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from pool._config.flags import flag_for
from pool._config.options import Options
from pool._errors import ConfigError

_DEFAULTS = Options()
_NOT_SUPPORTED = {
    "mpi": "spmd.send, spmd.plus and the other calls work without it",
    "files": "workers read the notebook's own folder",
    "hosts": "under Slurm, use --scheduler-args=--nodelist=NAMES",
    "priority": "under Slurm, --scheduler-args=--nice=100 lowers it",
}


def given(options: Options, keys: Iterable[str]) -> list[str]:
    """Those of `keys` that the user set."""
    return [key for key in keys if getattr(options, key) != getattr(_DEFAULTS, key)]


def without(options: Options, keys: Iterable[str]) -> Options:
    defaults: dict[str, Any] = {key: getattr(_DEFAULTS, key) for key in keys}
    return replace(options, **defaults)


def name_flags(keys: Iterable[str]) -> str:
    return ", ".join(map(flag_for, keys))


def refuse_unsupported(options: Options) -> None:
    if keys := given(options, _NOT_SUPPORTED):
        raise ConfigError(
            "\n".join(
                f"{flag_for(key)} is not supported yet. Leave it out: {_NOT_SUPPORTED[key]}."
                for key in keys
            )
        )


def refuse_missing_python(options: Options) -> None:
    # A setup line may put it on the PATH or mount it, so then only the job can tell.
    if options.python is None or options.setup:
        return
    from shutil import which

    if not which(options.python, path=options.env.get("PATH")):
        problem = "is not a program" if os.path.exists(options.python) else "was not found"
        raise ConfigError(
            f"python = {options.python!r} {problem}. Give the full path of a Python that has "
            "jupyter-pool installed, or leave it out to use the notebook's."
        )


def note_unused_environment(options: Options) -> list[str]:
    if options.python or not any(re.search(r"\bactivate\b", line) for line in options.setup):
        return []
    return [
        "The workers run this process's Python, not the one that setup activates. "
        "To use that one, add --python python."
    ]
