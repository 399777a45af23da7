"""Reaching a pool that some other process has opened."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from pool._common.errors import PoolClosedError, PoolError
from pool._config import from_plain
from pool._schedulers import JobRequest, Scheduler, get_scheduler
from pool._state.jobs import end_without_head, job_request
from pool._state.pools import PoolRecord, read_record

if TYPE_CHECKING:
    from pool._client.connection import HeadConnection


def connection_to(record: PoolRecord) -> "HeadConnection":
    """The link is not started yet."""
    from pool._client.connection import HeadConnection

    if not record.is_open:
        raise PoolClosedError(f"The pool {record.name} is closed.")
    if not record.is_here:
        raise PoolError(f"The pool {record.name} was opened on {record.host}. Run this there.")
    return HeadConnection(record, owns=False)


@contextlib.contextmanager
def connect(record: PoolRecord) -> Iterator["HeadConnection"]:
    head = connection_to(record)
    head.start()
    try:
        head.wait_until(lambda: head.greeting)
        yield head
    finally:
        head.hang_up("done")


def close(record: PoolRecord, reason: str) -> None:
    """End the pool and its job, even if its head is dead or frozen. Its owner is told `reason`."""
    if record.is_open and record.is_here:
        with connect(record) as head:
            head.tell("close", reason=reason)
            head.join()
        if leftover := head.state["ending"].get("leftover"):
            raise PoolError(leftover)
    elif not record.is_here and from_plain(record.options).scheduler == "local" and record.is_open:
        raise PoolError(f"The pool {record.name} runs on {record.host}. Close it there.")
    if not read_record(record.name).closed:
        end_without_head(record.name)


def job_of(record: PoolRecord) -> tuple[Scheduler, JobRequest, str]:
    if record.closed:
        raise PoolClosedError(f"The pool {record.name} is closed. `pool list` shows the open ones.")
    request = job_request(record)
    scheduler = get_scheduler(request.options.scheduler)
    if not record.is_here and not scheduler.remote:
        raise PoolError(f"The pool {record.name} was opened on {record.host}. Run this there.")
    if record.job_id is None:
        raise PoolError(f"The pool {record.name} has no job yet. Try again in a moment.")
    return scheduler, request, record.job_id
