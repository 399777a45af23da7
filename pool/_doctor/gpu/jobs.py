"""The scheduler job that a process runs in, as its environment and cgroup tell it."""

import re
from dataclasses import dataclass

from pool._doctor.gpu.facts import Surroundings

# For each scheduler: the variables that hold a job's id, and how a job asks for GPUs.
_SCHEDULERS = {
    "Slurm": (("SLURM_JOB_ID",), "--gres=gpu:{}"),
    "HTCondor": (("_CONDOR_JOB_AD",), "request_gpus = {}"),
    "PBS": (("PBS_JOBID",), "-l ngpus={}"),
    "LSF": (("LSB_JOBID",), '-gpu "num={}"'),
    "Grid Engine": (("JOB_ID", "SGE_JOB_SPOOL_DIR"), "-l gpu={}"),
    "HPC Pack": (("CCP_JOBID",), "the unit type GPU and a count of {}"),
}
_SLURM_BINDINGS = (
    "SLURM_GPUS_PER_TASK",
    "SLURM_NTASKS_PER_GPU",
    "SLURM_GPU_BIND",
    "SLURM_TRES_BIND",
)
_SLURM_GRANTS = ("SLURM_GPUS_ON_NODE", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS")
# Since Slurm 26.05, a job's folder under cgroup v2 has its SLUID, which commands take for its id.
_SLURM_CGROUP = r"slurm.*/job_(\d+)|slurmstepd[^/]*/(s[0-9A-Z]{13})(?:/|$)"
_CONDOR_GRANT = "_CONDOR_AssignedGPUs"
# How an HPC Pack job asks for a user's session.
SESSION_VARIABLES = (
    "HPC_CREATECONSOLE",
    "HPC_ATTACHTOSESSION",
    "HPC_ATTACHTOCONSOLE",
    "HPC_SESSIONCONSOLE",
)
JOB_VARIABLES = (
    *(name for markers, _ in _SCHEDULERS.values() for name in markers),
    *_SLURM_GRANTS,
    *_SLURM_BINDINGS,
    _CONDOR_GRANT,
    "CCP_GPUIDS",
    *SESSION_VARIABLES,
)


@dataclass(frozen=True)
class EnclosingJob:
    """A scheduler's job, and the GPUs that it says were granted."""

    scheduler: str
    id: str
    gpu_count: int | None = None  # on this node, where the scheduler says
    gpu_indices: tuple[int, ...] = ()  # counted over the whole host
    evidence: tuple[str, ...] = ()
    binds_tasks: bool = False  # whether each task gets only some of the job's GPUs

    def __str__(self) -> str:
        return f"{self.scheduler} job {self.id}" if self.id else f"this {self.scheduler} job"

    def request(self, gpus: int) -> str:
        return _SCHEDULERS[self.scheduler][1].format(gpus)


def find_job(place: Surroundings) -> EnclosingJob | None:
    """Find the job that a process runs in, if any."""
    env = place.env
    # Clearing SLURM_JOB_ID, or logging in by ssh, leaves a process in its job's cgroup.
    in_cgroup = re.search(_SLURM_CGROUP, place.cgroup)
    slurm_id = env.get("SLURM_JOB_ID") or (in_cgroup[1] or in_cgroup[2] if in_cgroup else "")
    if slurm_id or env.get("SLURM_GPUS_ON_NODE"):
        indices = numbers(env.get("SLURM_STEP_GPUS") or env.get("SLURM_JOB_GPUS"))
        count = next(iter(numbers(env.get("SLURM_GPUS_ON_NODE"))), len(indices) or None)
        said = tuple(f"{name}={env[name]}" for name in _SLURM_GRANTS if name in env)
        bindings = tuple(f"{name}={env[name]}" for name in _SLURM_BINDINGS if _binds(name, env))
        # srun's own --gpus-per-task sets no variable, but leaves fewer indices than the count.
        bound = bool(bindings) or 0 < len(indices) < (count or 0)
        return EnclosingJob("Slurm", slurm_id, count, indices, said + bindings, bound)
    if env.get("_CONDOR_JOB_AD"):
        # Names are like GPU-aaaa0000 or CUDA0. A bare number is the site's marker for none.
        names = re.findall(r"\b[A-Za-z][\w-]*", env.get(_CONDOR_GRANT, ""))
        said = (f"{_CONDOR_GRANT}={env[_CONDOR_GRANT]}",) if _CONDOR_GRANT in env else ()
        return EnclosingJob("HTCondor", place.condor_job, len(names) or None, evidence=said)
    for scheduler, (markers, _) in _SCHEDULERS.items():
        if all(env.get(name) for name in markers):
            indices = numbers(env.get("CCP_GPUIDS"))
            return EnclosingJob(scheduler, env[markers[0]], len(indices) or None, indices)
    return None


def _binds(name: str, env: dict[str, str]) -> bool:
    value = env.get(name, "none")
    return "none" not in value and (name != "SLURM_TRES_BIND" or "gpu" in value)


def numbers(text: str | None) -> tuple[int, ...]:
    """Read the numbers in a variable's value, such as `0,2`."""
    return tuple(int(digits) for digits in re.findall(r"\d{1,4}", text or ""))
