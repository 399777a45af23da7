"""Calling Slurm's commands, and reading the notations they share."""

import os
import re
import zlib

from pool._schedulers import commands
from pool._schedulers.base import JobRequest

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


def job_name(request: JobRequest) -> str:
    """Unique to the pool, so that its job or steps can be found without an id."""
    name = re.sub(r"[^A-Za-z0-9_.-]", "_", request.name)[:40]
    return f"pool-{name}-{zlib.crc32(os.fsencode(request.folder)):08x}"


def count_gpus(gres: str) -> int:
    """`gpu:a100:2(IDX:0-1),gpu:t4:1(IDX:2),shard:8` is 3."""
    entries = re.sub(r"\([^)]*\)", "", gres).split(",")
    counts = (re.fullmatch(r"(?:gres[:/])?gpu(?::.*)?[:=](\d+)", entry) for entry in entries)
    return sum(int(count[1]) for count in counts if count)


def expand_counts(counts: str) -> list[int]:
    """`4(x2),1` is [4, 4, 1]."""
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", counts)
    return [int(count) for count, repeats in runs for _ in range(int(repeats or 1))]


def read_seconds(clock: str) -> float | None:
    """`[[days-]hours:]minutes:seconds`, or None for UNLIMITED and its like."""
    match = re.fullmatch(r"(?:(?:(\d+)-)?(\d+):)?(\d+):(\d+)", clock)
    if not match:
        return None
    days, hours, minutes, seconds = (float(part or 0) for part in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
