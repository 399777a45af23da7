"""Waiting for a further job of an open pool."""

import time
from collections.abc import Callable, Collection

from pool._client.connection import HeadConnection
from pool._client.output import LiveLine
from pool._common.errors import interruption

_QUIET_SECONDS = 1


def await_job(head: HeadConnection, ranks: Collection[int]) -> None:
    """Wait until a block could run on those ranks."""
    if head.status.awaits_job(ranks):
        try:
            await_showing_job(head, lambda: not head.status.awaits_job(ranks), "to stop waiting")
        except KeyboardInterrupt:
            title = head.status.job.title
            raise interruption(
                f"The pool still waits for {title}. Run this again, or end it all with %pool close."
            ) from None


def await_showing_job(head: HeadConnection, is_over: Callable[[], object], effect: str) -> None:
    """Wait, and show how the newest job is doing. `effect` is that of an interrupt."""
    line, began = LiveLine(), time.monotonic()
    try:
        while not head.wait_until(is_over, 0.25) and not head.is_closed:
            job, waited = head.status.job, time.monotonic() - began
            text = f"Waiting for {job.title}, which is {job.state}"
            text += f": {job.reason}" if job.reason else ""
            if head.status.is_handing_over:
                text = "The workers are saving their variables for the next job"
            if waited > _QUIET_SECONDS:
                line.show(text, f"{waited:.0f} s; interrupt {effect}")
    finally:
        line.erase()
