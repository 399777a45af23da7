"""The job that a submitted notebook needs."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from nbformat import NotebookNode

from pool._api.run_overrides import overridden
from pool._batch.literals import UNKNOWN
from pool._batch.open_lines import OpenLine, open_lines
from pool._common.errors import ConfigError
from pool._config import Options, Size
from pool._schedulers.checks import name_flags

# A job need not know these: they only matter to the workers, inside it.
_NOT_RESOURCES = ("seed", "env", "idle_timeout", "require_gpus", "gpu_order", "files", "interface")


def job_options(
    notebook: NotebookNode, profile: str | None, flags: Mapping[str, Any]
) -> tuple[Options, list[str]]:
    """Give the options of the notebook's largest pool, and notes for the user.

    It has only one pool at a time.
    """
    lines = list(open_lines(notebook))
    if lines:
        return max((_options(line, profile, flags) for line in lines), key=_weight)
    options, notes = _options(OpenLine("", {}), profile, flags)
    if options.workers is None:
        notes.append("The notebook has no %pool open line, so the job is for one worker.")
        options = replace(options, workers=Size(options.nodes or 1, options.nodes or 1))
    return options, notes


def _weight(choice: tuple[Options, list[str]]) -> tuple[bool, bool, float]:
    options = choice[0]
    workers = options.workers.maximum if options.workers else 1
    has_gpus = bool(options.gpus_per_node or options.gpus_per_worker)
    return options.profile != "local", has_gpus, workers * options.cores_per_worker


def _options(
    line: OpenLine, profile: str | None, flags: Mapping[str, Any]
) -> tuple[Options, list[str]]:
    settled = {*flags, *_NOT_RESOURCES, *(["profile", "scheduler"] if profile else [])}
    if profile and "workers" in flags:
        settled.add("**")
    computed = [key for key, value in line.settings.items() if value is UNKNOWN]
    if needed := [key for key in computed if key not in settled]:
        wanted = "--profile, --workers and its other options" if "**" in needed else None
        raise ConfigError(
            f"The job's size must be known before the notebook runs, but `{line.text}` computes "
            f"it. Give {wanted or name_flags(needed)} to `pool submit`, or use plain values from "
            "the parameters cell."
        )
    known = {key: value for key, value in line.settings.items() if key not in computed}
    wish, notes = overridden((known.pop("profile", None), None, known), profile, flags)
    # Unless the command itself says so, a submitted run does not stay on the login node.
    if wish.options.scheduler == "local" and not profile and "scheduler" not in flags:
        return replace(wish.options, scheduler="cluster"), notes
    return wish.options, notes
