"""A pool's options as arguments for sbatch."""

import math

from pool._common.errors import ConfigError
from pool._config.options import Options
from pool._config.values import MEBIBYTE
from pool._schedulers import checks, sizing
from pool._schedulers.base import JobRequest
from pool._schedulers.priority import Scale
from pool._schedulers.slurm import clusters

# Slurm subtracts the nice value from the priority that it computes.
SCALE = Scale("nice", (10_000, 1_000, 0, -1_000, -10_000), range(-2_147_483_645, 2_147_483_646))

# Arguments that would change the layout behind the pool's back, and the option to use for each.
_REPLACED_BY = {
    "workers": "-n --ntasks --ntasks-per-gpu",
    "nodes": "-N --nodes --ntasks-per-node --tasks-per-node",
    "cores_per_worker": "-c --cpus-per-task --cpus-per-gpu",
    "gpus_per_node": "-G --gpus --gpus-per-node --gpus-per-socket",
    "gpus_per_worker": "--gpus-per-task --tres-per-task",
}
# Fine alone, but Slurm would silently keep only one of the argument and the option.
_SAME_AS = {
    "time": "-t --time",
    "queue": "-p --partition",
    "account": "-A --account",
    "priority": "--nice --priority",
    "memory_per_worker": "--mem --mem-per-cpu --mem-per-gpu",
}
_RESERVED = (
    "-o --output -e --error -i --input -J --job-name -D --chdir -a --array -W --wait --wrap "
    "--test-only --export --requeue -Q --quiet -h --help --usage -V --version"
)


def check_scheduler_args(options: Options) -> None:
    checks.require_leading_flag(options.scheduler_args, "--qos=high")
    clusters.asked(options)
    repeated = {key: _SAME_AS[key] for key in checks.given(options, _SAME_AS)}
    for argument in options.scheduler_args:
        flag = argument.partition("=")[0] if argument.startswith("--") else argument[:2]
        for key, flags in (_REPLACED_BY | repeated).items():
            if _is_one_of(flag, flags):
                raise checks.competing_argument(flag, key)
        if flag == "--gres" and (options.gpus_per_node or options.gpus_per_worker):
            raise ConfigError(
                "--gres in scheduler_args competes with --gpus-per-node and --gpus-per-worker. "
                "Ask for GPUs in only one of these ways. --gpu-model chooses their kind."
            )
        if _is_one_of(flag, _RESERVED):
            raise checks.reserved_argument(flag)


def _is_one_of(flag: str, flags: str) -> bool:
    """Whether a flag is among these. sbatch takes a long flag's first letters for the whole."""
    is_long = flag.startswith("--")
    return any(name.startswith(flag) if is_long else name == flag for name in flags.split())


def time_flags(options: Options) -> list[str]:
    """Write the time limit for Slurm. Slurm counts whole minutes."""
    return [f"--time={math.ceil(options.time / 60)}"] if options.time else []


def sbatch_arguments(request: JobRequest) -> list[str]:
    options = request.options
    checks.refuse_contradictions(options)
    checks.require_gpu_count(options)
    check_scheduler_args(options)
    log = str(request.log)
    if "\\" in log or not log.isprintable():
        raise ConfigError(
            f"Slurm cannot write to {log!r}. Keep pools in a folder whose path has no backslash "
            "or line break."
        )
    per_core = (options.memory_per_worker or 0) / options.cores_per_worker
    optional = {
        "--mem-per-cpu": f"{math.ceil(per_core / MEBIBYTE)}M" if per_core else None,
        "--partition": options.queue or None,
        "--account": options.account or None,
        "--nice": checks.priority_number(options, SCALE),
    }
    return [
        f"--job-name={request.job_name}",
        *_layout(options),
        f"--cpus-per-task={options.cores_per_worker}",
        *time_flags(options),
        *(f"{flag}={value}" for flag, value in optional.items() if value is not None),
        *(f"--{stream}={log.replace('%', '%%')}" for stream in ("output", "error")),
        "--open-mode=append",
        "--chdir=/",  # the script changes folder itself, where a failure is an error
        "--export=ALL",
        "--no-requeue",  # a second run would have lost the workers' data
    ]


def gpus_follow_tasks(options: Options) -> bool:
    """Whether each node's GPU grant is only known once Slurm has placed the workers."""
    return bool(options.gpus_per_worker and not options.nodes and not options.gpus_per_node)


def gpu_prefix(options: Options) -> str:
    """What goes before a number of GPUs to choose their model: `h100:`, or nothing."""
    return f"{options.gpu_model}:" if options.gpu_model else ""


def _layout(options: Options) -> list[str]:
    workers = sizing.planned_workers(options)
    gpus, gpus_each = options.gpus_per_node, options.gpus_per_worker
    if options.nodes:
        # Only the same count on every node rules out 7+1. A few slots may stay empty.
        per_node = math.ceil(workers / options.nodes)
        layout = [f"--nodes={options.nodes}", f"--ntasks-per-node={per_node}"]
        gpus = gpus or per_node * (gpus_each or 0)
    else:
        layout = [f"--ntasks={workers}"]
        if gpus and gpus_each:
            layout.append(f"--ntasks-per-node={min(workers, gpus // gpus_each)}")
    if gpus_follow_tasks(options):
        layout.append(f"--gpus-per-task={gpu_prefix(options)}{gpus_each}")
    return [*layout, f"--gres=gpu:{gpu_prefix(options)}{gpus}"] if gpus else layout
