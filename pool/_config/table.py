"""The one table from which profile keys, keywords and flags are derived."""

import reprlib
import shlex
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple

from pool._common.errors import ConfigError
from pool._config import values
from pool._config.schedulers import SCHEDULERS, scheduler_named, scheduler_names


def suggest(word: str, choices: Iterable[str]) -> str:
    """Give ` Did you mean 'x'?`, or nothing when no choice is near."""
    from difflib import get_close_matches

    names = list(choices)
    word = word[:100].lower()
    near = get_close_matches(word, names, n=1, cutoff=0.7) or [n for n in names if word in n]
    near = near or get_close_matches(word, names, n=1)
    return f" Did you mean {near[0]!r}?" if near else ""


def normalise(name: str) -> str:
    """Spell a name so that letter case, and dashes for underscores, never tell two apart."""
    return name.strip().lower().replace("-", "_")


def _read_scheduler(value: object) -> str:
    name = values.read_name(value)
    if found := scheduler_named(name):
        return found
    names = scheduler_names()
    raise ValueError(f"is not supported.{suggest(name, names)} Choose from: {', '.join(names)}.")


class Option(NamedTuple):
    """How one option is read, written and explained."""

    read: Callable[[object], Any]
    metavar: str
    help: str
    write: Callable[[Any], str] = str
    flag: Literal["once", "repeated", "words", "switch"] = "once"


OPTIONS = {
    "scheduler": Option(_read_scheduler, "NAME", f"who starts workers: {', '.join(SCHEDULERS)}"),
    "workers": Option(values.read_size, "N|MIN:MAX", "exactly N workers, or as many as are free"),
    "nodes": Option(values.read_integer, "N", "spread the workers evenly over N machines"),
    "cores_per_worker": Option(values.read_integer, "N", "CPU cores for each worker (default 1)"),
    "memory_per_worker": Option(
        values.read_memory, "SIZE", "memory for each worker, like 2G", values.write_memory
    ),
    "gpus_per_node": Option(values.read_gpu_count, "N", "GPUs shared by each machine's workers"),
    "gpus_per_worker": Option(values.read_gpu_count, "N", "GPUs for each worker alone"),
    "gpu_model": Option(values.read_gpu_model, "NAME", "the kind of GPU to ask for, like h100"),
    "gpu_order": Option(
        values.read_gpu_order,
        "ORDER",
        "own-first: a worker's GPU is its device 0 (default); host: numbered as under torchrun",
    ),
    "nccl": Option(
        values.read_switch, "", "carry collectives of CuPy arrays by NCCL", flag="switch"
    ),
    "require_gpus": Option(values.read_gpu_count, "N", "fail unless each worker can use N GPUs"),
    "time": Option(
        values.read_duration, "TIME", "the job's limit, like 90m or 1:30:00", values.write_duration
    ),
    "queue": Option(values.read_name, "NAME", "the queue (Slurm's partition) to submit to"),
    "account": Option(values.read_name, "NAME", "the account to charge"),
    "priority": Option(values.read_priority, "LEVEL", f"{', '.join(values.LEVELS)}, or a number"),
    "setup": Option(
        values.read_commands, "COMMAND", "a shell line run before workers start", flag="repeated"
    ),
    "env": Option(
        values.read_environment, "NAME=VALUE", "a variable for the workers", flag="repeated"
    ),
    "python": Option(
        lambda value: values.read_name(values.read_text(value)),
        "PATH",
        "the workers' Python (default: this one)",
    ),
    "files": Option(
        values.read_paths, "PATH", "a file or folder to copy to the workers", flag="repeated"
    ),
    "interface": Option(values.read_name, "NAME", "the network interface for the pool's traffic"),
    "hosts": Option(
        values.read_names,
        "HOST,...",
        "ssh: machines to run on, each [USER@]HOST[:WORKERS]",
        flag="repeated",
    ),
    "idle_timeout": Option(
        values.read_timeout,
        "TIME",
        "close the pool when unused this long, like 30m, or never",
        values.write_duration,
    ),
    "mpi": Option(
        values.read_switch, "", "make the workers the ranks of an MPI job", flag="switch"
    ),
    "mpi_launcher": Option(
        values.read_arguments,
        "COMMAND",
        "with mpi: what starts the ranks, like 'srun --mpi=pmix' (default: mpiexec)",
        shlex.join,
    ),
    "seed": Option(values.read_seed, "N", "make spmd.rng repeatable"),
    "scheduler_args": Option(
        values.read_arguments,
        "ARGS",
        "more arguments for the scheduler, like --scheduler-args='--qos=high'",
        shlex.join,
        flag="words",
    ),
    "poll": Option(
        values.read_duration,
        "TIME",
        "the least time between two questions to the scheduler, like 2m",
        values.write_duration,
    ),
    "via": Option(values.read_destination, "[USER@]HOST", "open the pool from that host, by ssh"),
    "folder": Option(values.read_name, "PATH", "with via: the workers' folder (default: home)"),
    "ports": Option(
        values.read_ports, "FIRST-LAST", "the ports that the pool may listen on", values.write_ports
    ),
    "wrapper": Option(
        values.read_arguments,
        "COMMAND",
        "what runs the workers' Python, like 'apptainer exec --nv image.sif'",
        shlex.join,
    ),
    "state_dir": Option(values.read_name, "PATH", "where the pool's own files go"),
    "renew": Option(
        values.read_renewals,
        "N",
        "how many further jobs to queue, each as the last nears its limit",
    ),
    "grace": Option(
        values.read_duration,
        "TIME",
        "how long running code gets to clean up when the pool ends (default 1s)",
        values.write_duration,
    ),
    "patience": Option(
        values.read_duration,
        "TIME",
        "how long a silent node is waited for (default 5m)",
        values.write_duration,
    ),
    "server": Option(values.read_name, "HOST", "hpcpack: the head node"),
    "user": Option(values.read_name, "NAME", "hpcpack: the account that submits"),
    "ca_file": Option(values.read_path, "PATH", "hpcpack: certificates that vouch for the server"),
    "shared_folder": Option(values.read_name, "PATH", "hpcpack: a folder that the nodes share"),
    "session": Option(values.read_session, "KIND", f"hpcpack: {', '.join(values.SESSIONS)}"),
}

# What people who know a scheduler write, which no spelling distance would find.
_OTHER_NAMES = {
    "partition": "queue",
    "walltime": "time",
    "time_limit": "time",
    "project": "account",
    "ntasks": "workers",
    "size": "workers",
    "cpus": "cores_per_worker",
    "cpus_per_task": "cores_per_worker",
    "gres": "gpus_per_node",
    "gpu_type": "gpu_model",
    "modules": "setup",
    "mpiexec": "mpi_launcher",
    "launcher": "mpi_launcher",
    "qos": "scheduler_args",
    "constraint": "scheduler_args",
}


GPU_WORDS = ("gpu", "gpus", "ngpus", "num_gpus")
GPU_CHOICE = "gpus_per_worker, for each worker alone, or gpus_per_node, shared by a node's workers"


def read_settings(given: Mapping[str, object], where: str = "") -> dict[str, Any]:
    """Checked values under their proper keys. Every mistake is reported in one error."""
    settings: dict[str, Any] = {}
    problems = []
    for spelling, value in given.items():
        key = normalise(spelling)
        if key == "password":
            problems.append(
                "A password does not belong in a profile or a notebook. Remove it: "
                "it is read from the environment or the keyring, or asked for."
            )
        elif key not in OPTIONS:
            hint = suggest(_OTHER_NAMES.get(key, key), OPTIONS)
            hint = f" Did you mean {GPU_CHOICE}?" if key in GPU_WORDS else hint
            hint = hint or f" The options are: {', '.join(OPTIONS)}."
            problems.append(f"There is no option {spelling!r}.{hint}")
        elif value is None:
            continue
        elif key in settings:
            problems.append(f"{key} is given twice. Remove {spelling!r}.")
        else:
            try:
                settings[key] = OPTIONS[key].read(value)
            except ValueError as error:
                # Variables often hold tokens, and errors are saved with the notebook.
                shown = "" if key == "env" else f" = {reprlib.repr(value)}"
                problems.append(f"{key}{shown} {error}")
    if problems:
        raise ConfigError("\n".join([f"In {where}:", *problems] if where else problems))
    return settings
