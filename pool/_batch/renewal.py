"""A run that goes on in another job, after its own was evicted.

Each further job has a subfolder of the run's, so that nothing of the last job is taken for its
own. Making that folder also decides who submits: the runner and any onlooker may all try at once.
"""

import contextlib
import json
import shutil
import time
from dataclasses import replace
from pathlib import Path

from pool._common.errors import PoolError
from pool._config import from_plain
from pool._schedulers import JobRequest, JobStatus, Scheduler, get_scheduler
from pool._state.runs import Run

# Longer than the scheduler's commands can take to submit a job, or to withdraw it.
_SUBMIT_SECONDS = 180
# Some schedulers signal a job at its limit while they still list it as running.
_AT_LIMIT_SECONDS = 5


def job_of(run: Run) -> tuple[Scheduler, JobRequest]:
    """Give a submitted run's scheduler, and the request for its job."""
    assert run.options is not None
    options = from_plain(run.options)
    number = [str(run.renewals)] if run.renewals else []
    arguments = ("-P", "-m", "pool._batch", str(run.folder), *number)
    request = JobRequest(
        run.name, options, run.job_folder, Path(run.cwd), run.python, arguments, once=True
    )
    return get_scheduler(options.scheduler), request


def after_signal(status: JobStatus) -> JobStatus:
    """The status of a job that has been told to end."""
    if status.seconds_left is not None and status.seconds_left <= _AT_LIMIT_SECONDS:
        return JobStatus("ended", "time limit")
    return status


def is_due(run: Run, status: JobStatus) -> bool:
    return bool(run.renewals_left) and status.was_evicted and not run.cancel_mark.exists()


def is_claimed(run: Run) -> bool:
    """Whether somebody has set out to queue the job after this one."""
    return replace(run, renewals=run.renewals + 1).job_folder.exists()


def require_live_claim(run: Run) -> None:
    """Raise PoolError if whoever set out to queue the next job cannot be at it any more."""
    claimed = replace(run, renewals=run.renewals + 1).job_folder.stat().st_mtime
    if time.time() - claimed > _SUBMIT_SECONDS:
        raise PoolError("The process that was queueing it was killed. Submit the notebook again.")


def queue_next(run: Run) -> Run | None:
    """Queue the next job, and return the run in it. None if another process does that.

    Raises PoolError or OSError if it cannot be queued.
    """
    renewed = replace(run, renewals=run.renewals + 1)
    try:
        renewed.job_folder.mkdir(mode=0o700)
    except FileExistsError:
        return None
    scheduler, request = job_of(renewed)
    # This process has the variables of the old job, or of an onlooker.
    request = replace(request, environment=json.loads(run.environment.read_text()))
    try:
        renewed.job_id = scheduler.submit(request)
    except KeyboardInterrupt:  # the job was withdrawn, and interrupting a wait must not end the run
        shutil.rmtree(renewed.job_folder, ignore_errors=True)
        raise
    renewed.save()
    if run.cancel_mark.exists() or run.ending():  # whoever did that knew only the old job
        with contextlib.suppress(PoolError):  # the job would see it too, when it starts
            scheduler.cancel(request, renewed.job_id)
    return renewed
