"""The scheduler's jobs behind a pool."""

import contextlib
from pathlib import Path

import psutil

from pool._config import Options, from_plain, to_plain
from pool._schedulers import JobRequest, get_scheduler
from pool._state.pools import PoolRecord, read_record, write_private

_TICKET = "ticket.json"


def job_request(record: PoolRecord, number: int = 0, options: Options | None = None) -> JobRequest:
    """The request for a pool's job. Each after the first has a folder of its own."""
    folder = record.folder / f"job-{number}" if number else record.folder
    return JobRequest(
        name=record.name,
        options=options or from_plain(record.options),
        folder=folder,
        cwd=Path(record.cwd),
        python=record.python,
        # -P: a user's random.py or pool.py in the working folder must not replace ours.
        arguments=("-P", "-m", "pool._node", str(folder / _TICKET)),
    )


def write_ticket(record: PoolRecord, number: int, request: JobRequest) -> None:
    """Write the private file that tells a job's supervisors where their pool is, with its keys."""
    ticket = {key: getattr(record, key) for key in ("keys", "addresses", "port", "keep")}
    request.folder.mkdir(mode=0o700, exist_ok=True)
    write_private(request.ticket, ticket | {"options": to_plain(request.options), "job": number})


def cancel_jobs(record: PoolRecord) -> None:
    for number, job_id in record.living_jobs.items():
        request = job_request(record, number)
        get_scheduler(request.options.scheduler).cancel(request, job_id)


def end_without_head(name: str, reason: str = "") -> None:
    """Do what the head would have done on closing, for a pool whose head is dead or frozen."""
    record = read_record(name)
    if head := record.head():
        with contextlib.suppress(psutil.NoSuchProcess):
            head.kill()
    if not record.is_mirror and (record.leftover or not record.closed):
        cancel_jobs(record)
    record.ending, record.leftover = record.ending or reason, ""
    mark_closed(record)


def mark_closed(record: PoolRecord) -> None:
    for ticket in (record.folder / _TICKET, *record.folder.glob(f"job-*/{_TICKET}")):
        ticket.unlink(missing_ok=True)
    record.closed = True
    record.keys = []
    record.save()
