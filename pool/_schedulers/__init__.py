"""Starting, watching and ending the job that holds a pool's workers.

The client plans a job and changes its priority. The head submits, watches and cancels it, as the
client does a batch run's. A supervisor asks only for its `placement`.
"""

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
