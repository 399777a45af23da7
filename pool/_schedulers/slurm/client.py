"""Calling Slurm's commands, and reading the notations they share."""

import os
import re
from collections import Counter
from collections.abc import Mapping

from pool._schedulers import commands

# Slurm reads these as options: an earlier job's would resize ours, and SQUEUE_* would hide it.
_MISLEADING = ("SLURM_", "SLURMD_", "SRUN_", "SQUEUE_", "SINFO_", "SCANCEL_", "SCONTROL_")
_ALSO_MISLEADING = {"SBATCH_ARRAY_INX", "SBATCH_WAIT", "SBATCH_CLUSTERS"}
# These describe the site and no job. The choice of a cluster travels as an argument.
_KEPT = {"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_MPI_TYPE"}


def environment(variables: Mapping[str, str] | None = None) -> dict[str, str]:
    """These variables or this process's, without those that would mislead Slurm's commands."""
    return {
        name: value
        for name, value in (variables or os.environ).items()
        if name in _KEPT or not (name.startswith(_MISLEADING) or name in _ALSO_MISLEADING)
    }


def run(program: str, *arguments: str, cluster: str | None = None) -> str:
    """Run one of Slurm's commands, and return its output."""
    where = [f"--clusters={cluster}"] if cluster else []
    return commands.run([program, *where, *arguments], environment())


def run_about_job(*command: str, cluster: str | None = None) -> str:
    """Run a command about one job.

    Empty when Slurm does not know the job, which it forgets minutes after its end.
    """
    try:
        return run(*command, cluster=cluster)
    except commands.CommandError as error:
        if "Invalid job id" in (error.output or ""):
            return ""
        raise


def columns(*names: str) -> str:
    """The flag that makes squeue or sinfo print these fields whole, each followed by `|`."""
    return "--Format=" + ",".join(f"{name}:|" for name in names)


def rows(output: str, width: int) -> list[list[str]]:
    """The lines with `width` fields, of which only the last may hold a `|`.

    Other lines are a site's banner, or the name of a cluster.
    """
    lines = (line.strip() for line in output.splitlines())
    found = (line[:-1].split("|", width - 1) for line in lines if re.fullmatch(r"[^|].*\|", line))
    return [[field.strip() for field in row] for row in found if len(row) == width]


def is_blank(output: str) -> bool:
    """Whether a listing is empty, and not just unreadable."""
    return not re.sub(r"(?m)^CLUSTER: .*", "", output).strip()


def gpus_by_model(gres: str) -> Counter[str]:
    """Count GPUs: `gpu:a100:2(IDX:0-1),gpu:1,shard:8` has two of "a100" and one of ""."""
    counts: Counter[str] = Counter()
    for entry in re.sub(r"\([^)]*\)", "", gres).split(","):
        if found := re.fullmatch(r"(?:gres[:/])?gpu(?::(.*))?[:=](\d+)", entry):
            counts[found[1] or ""] += int(found[2])
    return counts


def count_gpus(gres: str, model: str | None = None) -> int:
    counts = gpus_by_model(gres)
    return counts[model] if model else counts.total()


def expand_counts(counts: str) -> list[int]:
    """Expand Slurm's repeats: `4(x2),1` is [4, 4, 1]."""
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", counts)
    return [int(count) for count, repeats in runs for _ in range(int(repeats or 1))]
