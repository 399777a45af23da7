"""The scheduler job behind a pool."""

import contextlib
from pathlib import Path

import psutil

from pool._config import from_plain
from pool._schedulers import JobRequest, get_scheduler
from pool._state.pools import PoolRecord, read_record


def ticket_path(record: PoolRecord) -> Path:
    """The private file that tells a supervisor where its pool is, and holds the keys."""
    return record.folder / "ticket.json"


def job_request(record: PoolRecord) -> JobRequest:
    return JobRequest(
        name=record.name,
        options=from_plain(record.options),
        folder=record.folder,
        cwd=Path(record.cwd),
        python=record.python,
        # -P: a user's random.py or pool.py in the working folder must not replace ours.
        arguments=("-P", "-m", "pool._node", str(ticket_path(record))),
    )


def end_without_head(name: str, reason: str = "") -> None:
    """Do what the head would have done on closing, for a pool whose head is dead or frozen."""
    record = read_record(name)
    if head := record.head():
        with contextlib.suppress(psutil.NoSuchProcess):
            head.kill()
    is_over = record.is_mirror or (record.closed and not record.leftover)
    for job_id in () if is_over else record.jobs:
        request = job_request(record)
        get_scheduler(request.options.scheduler).cancel(request, job_id)
    record.ending, record.leftover = record.ending or reason, ""
    mark_closed(record)


def mark_closed(record: PoolRecord) -> None:
    ticket_path(record).unlink(missing_ok=True)
    record.closed = True
    record.keys = []
    record.save()
