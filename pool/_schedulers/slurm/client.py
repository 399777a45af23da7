"""Calling Slurm's commands, and reading the notations they share."""

import os
import re

from pool._schedulers import commands

# Slurm reads these as options: an earlier job's would resize ours, and SQUEUE_* would hide it.
_MISLEADING = ("SLURM_", "SLURMD_", "SRUN_", "SQUEUE_", "SINFO_", "SCANCEL_", "SCONTROL_")
_ALSO_MISLEADING = {"SBATCH_ARRAY_INX", "SBATCH_WAIT", "SBATCH_CLUSTERS"}
_HOW_TO_CONNECT = {"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT"}


def environment() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if name in _HOW_TO_CONNECT or not (name.startswith(_MISLEADING) or name in _ALSO_MISLEADING)
    }


def run(*command: str) -> str:
    return commands.run(command, environment())


def run_about_job(*command: str) -> str:
    """Empty when Slurm does not know the job, which it forgets minutes after its end."""
    try:
        return run(*command)
    except commands.CommandError as error:
        if "Invalid job id" in (error.output or ""):
            return ""
        raise


def columns(*names: str) -> str:
    """The flag that makes squeue or sinfo print these fields whole, each followed by `|`."""
    return "--Format=" + ",".join(f"{name}:|" for name in names)


def rows(output: str) -> list[list[str]]:
    lines = (line for line in output.splitlines() if "|" in line)
    return [[field.strip() for field in line.split("|")[:-1]] for line in lines]


def count_gpus(gres: str) -> int:
    """`gpu:a100:2(IDX:0-1),gpu:t4:1(IDX:2),shard:8` is 3."""
    entries = re.sub(r"\([^)]*\)", "", gres).split(",")
    counts = (re.fullmatch(r"(?:gres[:/])?gpu(?::.*)?[:=](\d+)", entry) for entry in entries)
    return sum(int(count[1]) for count in counts if count)


def expand_counts(counts: str) -> list[int]:
    """`4(x2),1` is [4, 4, 1]."""
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", counts)
    return [int(count) for count, repeats in runs for _ in range(int(repeats or 1))]
