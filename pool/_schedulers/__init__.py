"""Starting, watching and ending the job that holds a pool's workers."""

from pool._schedulers.base import JobRequest, JobStatus, Placement, Plan, Scheduler
from pool._schedulers.priority import Priorities, Reading, Scale
from pool._schedulers.registry import check, get_scheduler, plan

__all__ = [
    "JobRequest",
    "JobStatus",
    "Placement",
    "Plan",
    "Priorities",
    "Reading",
    "Scale",
    "Scheduler",
    "check",
    "get_scheduler",
    "plan",
]
