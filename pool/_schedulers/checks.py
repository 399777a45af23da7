"""What every scheduler checks before it starts anything."""

import math
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from shutil import which
from typing import Any

from pool._common.errors import ConfigError, SchedulerError
from pool._common.ranks import plural
from pool._config.flags import flag_for
from pool._config.options import Options
from pool._schedulers.base import Scheduler
from pool._schedulers.priority import Scale

_DEFAULTS = Options()
# Options that are refused unless a scheduler names them in `own_options`, and whom they are for.
SPECIAL = {
    "gpu_model": (
        "Slurm, HTCondor, Grid Engine, PBS and LSF; elsewhere, choose machines that have the model"
    ),
    "hosts": "the profile `ssh`; a scheduler's nodes are chosen with --scheduler-args",
    "session": "the profile `hpcpack`",
    "server": "the profile `hpcpack`",
    "user": "the profile `hpcpack`; for `ssh`, write --hosts USER@HOST",
    "ca_file": "the profile `hpcpack`",
    "shared_folder": "the profile `hpcpack`",
}
STATE_FOLDER_ADVICE = (
    "set POOL_STATE_DIR to a folder that the compute nodes can write to, such as one in your "
    "scratch space"
)
# Advice for refusals that read alike under every scheduler, by a pattern of the site's words.
SITE_ADVICE = {
    r"read.only|(not|n't|un)\s?(be )?writ": (
        f"The job writes its log to the pool's state folder: {STATE_FOLDER_ADVICE}."
    ),
    r"gpu.?(type|model)|gmodel|(type|model) of gpu": (
        "Name one of the site's kinds of GPU with --gpu-model."
    ),
}


def advise(output: str, advice: Mapping[str, str]) -> str:
    """Pick the advice of the first pattern in a scheduler's output. The last pattern is empty."""
    return next(text for sign, text in advice.items() if re.search(sign, output, re.I))


def refused_job(title: str, output: str, advice: Mapping[str, str]) -> SchedulerError:
    """Make the error for a job that a scheduler did not accept."""
    return SchedulerError(f"{title} refused the job:\n{output}\n{advise(output, advice)}")


def given(options: Options, keys: Iterable[str]) -> list[str]:
    """List those of `keys` that the user set."""
    return [key for key in keys if getattr(options, key) != getattr(_DEFAULTS, key)]


def without(options: Options, keys: Iterable[str]) -> Options:
    """Put these options back to their defaults."""
    defaults: dict[str, Any] = {key: getattr(_DEFAULTS, key) for key in keys}
    return replace(options, **defaults)


def name_flags(keys: Iterable[str]) -> str:
    return ", ".join(map(flag_for, keys))


def note_dropped(text: str, keys: Sequence[str]) -> str:
    """`text` as a sentence that also names the options that were left out, if any were."""
    return f"{text}; not applied: {name_flags(keys)}." if keys else f"{text}."


def refuse(options: Options, who: str, advice: Mapping[str, str]) -> None:
    """Refuse, all together, the keys of `advice` that the user set. Each value is a sentence."""
    lines = [
        f"{who} cannot honour {flag_for(key)}. {advice[key]}" for key in given(options, advice)
    ]
    if lines:
        raise ConfigError("\n".join(lines))


def refuse_foreign(options: Options, scheduler: Scheduler) -> None:
    """Refuse the options that a scheduler's declarations rule out.

    The registry calls it before `plan`.
    """
    advice = {}
    if options.mpi_launcher and not options.mpi:
        raise ConfigError("--mpi-launcher is for MPI pools. Add --mpi, or leave it out.")
    if scheduler.name == "hpcpack" or sys.platform == "win32":
        advice["mpi"] = (
            "MPI pools are not for Windows. Leave it out: spmd.send, spmd.plus and the other calls "
            "work without it."
        )
    for key, owner in SPECIAL.items():
        if key not in scheduler.own_options:
            advice[key] = f"Leave it out: it is for {owner}."
    if scheduler.scale is None:
        advice["priority"] = "Leave it out: there is no queue to order."
    refuse(options, scheduler.title if scheduler.remote else "A local pool", advice)
    priority_number(options, scheduler.scale)


def refuse_contradictions(options: Options) -> None:
    """Refuse options that cannot all hold at once."""
    if options.nodes and options.workers and options.nodes > options.workers.maximum:
        raise ConfigError(
            f"{plural(options.workers.maximum, 'worker')} cannot fill {options.nodes} nodes. "
            "Ask for more workers or fewer --nodes."
        )
    if options.gpus_per_node is not None and options.gpus_per_worker:
        fewest = options.workers.minimum if options.workers else 1
        on_a_node = math.ceil(fewest / options.nodes) if options.nodes else 1
        needed = on_a_node * options.gpus_per_worker
        if needed > options.gpus_per_node:
            raise ConfigError(
                f"--gpus-per-worker {options.gpus_per_worker} needs {plural(needed, 'GPU')} on a "
                f"node, but --gpus-per-node is {options.gpus_per_node}. Raise it or leave it out."
            )


def require_gpu_count(options: Options) -> None:
    """Refuse a GPU model with no count. A new job would start without the GPU that was named."""
    if options.gpu_model and options.gpus_per_node is None and options.gpus_per_worker is None:
        raise ConfigError(
            f"--gpu-model {options.gpu_model} says which GPUs, but not how many. Add "
            "--gpus-per-worker 1 or --gpus-per-node N; for none, --gpus-per-node 0."
        )


def require_leading_flag(arguments: Sequence[str], example: str) -> None:
    if arguments and not arguments[0].startswith("-"):
        raise ConfigError(
            f"scheduler_args must start with a flag, not {arguments[0]!r}. "
            f"Write it like --scheduler-args='{example}'."
        )


def competing_argument(word: str, key: str, more: str = "") -> ConfigError:
    """Make the error for a scheduler's argument that does an option's work."""
    flag = flag_for(key)
    text = f"{word} in scheduler_args competes with {flag}. Use only the latter."
    if word == flag:
        text = f"The pool has its own option {flag}. Use that, and take it out of scheduler_args."
    if key.startswith("gpus_"):
        text += " --gpu-model chooses the kind of GPU."
    return ConfigError(f"{text} {more}".rstrip())


def reserved_argument(word: str) -> ConfigError:
    """Make the error for a scheduler's argument that the pool cannot allow."""
    return ConfigError(
        f"{word} in scheduler_args would keep the pool from following its job. Remove it."
    )


def priority_number(options: Options, scale: Scale | None) -> int | None:
    """The scheduler's own number for the priority asked at `open`, if any."""
    return None if options.priority is None or scale is None else scale.number(options.priority)


def require_command(command: str, title: str) -> None:
    if not which(command):
        raise SchedulerError(
            f"{title}'s {command} is not on this machine's PATH. Start the notebook on the "
            "cluster, or use the profile `cluster`, which falls back to local workers."
        )


def refuse_missing_python(options: Options) -> None:
    # A setup line may put it on the PATH or mount it, so then only the job can tell.
    if options.python is None or options.setup or options.wrapper:
        return
    if not which(options.python, path=options.env.get("PATH")):
        problem = "is not a program" if os.path.exists(options.python) else "was not found"
        raise ConfigError(
            f"python = {options.python!r} {problem}. Give the full path of a Python that has "
            "jupyter-pool installed, or leave it out to use the notebook's."
        )


def note_unused_environment(options: Options) -> list[str]:
    """Warn if setup activates an environment whose Python the workers will not run."""
    if options.python or not any(re.search(r"\bactivate\b", line) for line in options.setup):
        return []
    return [
        "The workers run this process's Python, not the one that setup activates. "
        "To use that one, add --python python."
    ]
