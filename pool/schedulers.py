"""What a package needs to add a scheduler, under the entry point `jupyter_pool.schedulers`."""

from pool._config import Options, Size
from pool._schedulers import JobRequest, JobStatus, Placement, Plan, Reading, Scale, Scheduler
from pool._schedulers.script import launch_lines

__all__ = [
    "JobRequest",
    "JobStatus",
    "Options",
    "Placement",
    "Plan",
    "Reading",
    "Scale",
    "Scheduler",
    "Size",
    "launch_lines",
]
