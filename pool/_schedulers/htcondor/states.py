"""The state of a pool's jobs, in words for someone who has never used HTCondor."""

import re
import time
from contextlib import suppress

from pool._schedulers.base import JobRequest, JobStatus
from pool._schedulers.commands import UnreadableError, reading
from pool._schedulers.htcondor import client
from pool._schedulers.htcondor.request import EVENTS, TIME_LIMIT
from pool._schedulers.sessions import describe_exit

IDLE, RUNNING, REMOVED, COMPLETED, HELD, TRANSFERRING, SUSPENDED = range(1, 8)
_HELD_ON_REQUEST = (1, 15)
_HOLD_CODES = {34: "out of memory", 46: TIME_LIMIT, 47: TIME_LIMIT}
_ATTRIBUTES = (
    "JobStatus JobPrio HoldReason HoldReasonCode LastRejMatchReason NumJobStarts "
    "JobCurrentStartDate PoolSeconds RemoveReason"
)
EVICTED = "HTCondor took its machine back (evicted)"
_UNLISTED = "HTCondor no longer lists the job"
_GIVE_UP_AFTER = 3  # failed attempts to start, which HTCondor would repeat for ever


def jobs(job_id: str) -> list[client.Ad]:
    """Ask the queue for the ads of a pool's jobs."""
    ads = client.ads("condor_q", job_id, attributes=_ATTRIBUTES)
    if not all("JobStatus" in ad for ad in ads):
        raise UnreadableError("condor_q", ads)
    return ads


def job_status(request: JobRequest, job_id: str) -> JobStatus:
    # The event log outlasts the job's place in the queue, and reading it costs HTCondor nothing.
    logged = logged_ending(_events(request))
    status = JobStatus("ended", logged)
    # An eviction is also the first sign of a cancel or a hold, which only the queue knows yet.
    if logged in ("", EVICTED):
        ads = jobs(job_id)
        with reading("condor_q", ads):
            listed = interpret(ads, request)
        if listed.reason == _UNLISTED:
            status = JobStatus("ended", _await_ending(request) or _UNLISTED)
        elif not logged or listed.state != "queued":
            status = listed
    _collect_logs(request)
    return status


def interpret(ads: list[client.Ad], request: JobRequest) -> JobStatus:
    """Make one status of all the jobs' ads."""
    states = [ad["JobStatus"] for ad in ads]
    if len(ads) < (request.options.nodes or 1) or {REMOVED, COMPLETED} & {*states}:
        cancelled = any("condor_rm" in ad.get("RemoveReason", "") for ad in ads)
        return JobStatus("ended", "cancelled" if cancelled else _UNLISTED)
    if held := next((ad for ad in ads if ad["JobStatus"] == HELD), None):
        code = held.get("HoldReasonCode", 0)
        if held.get("NumJobStarts") or code not in _HELD_ON_REQUEST:
            return JobStatus("ended", _fatal_hold(code, held.get("HoldReason", "")))
        return JobStatus(
            "held", f"on hold until `%pool release` frees it ({held.get('HoldReason')})"
        )
    if SUSPENDED in states:
        return JobStatus("suspended", "HTCondor has paused it")
    if waiting := [ad for ad in ads if ad["JobStatus"] == IDLE]:
        rejection = waiting[0].get("LastRejMatchReason", "").strip()
        reason = "waiting for HTCondor to find it a machine"
        if rejection:
            reason = f"no free machine suits it ({rejection}); `condor_q -better-analyze` says more"
        if len(waiting) < len(ads):
            reason = (
                f"{len(ads) - len(waiting)} of its {len(ads)} slots run; for the rest, {reason}"
            )
        return JobStatus("queued", reason)
    ends = [
        ad["JobCurrentStartDate"] + ad["PoolSeconds"]
        for ad in ads
        if "JobCurrentStartDate" in ad and "PoolSeconds" in ad
    ]
    return JobStatus("running", seconds_left=max(0.0, min(ends) - time.time()) if ends else None)


def _fatal_hold(code: int, reason: str) -> str:
    if reason == TIME_LIMIT:
        return reason
    return _HOLD_CODES.get(code, f"HTCondor put it on hold ({reason})")


def _events(request: JobRequest) -> str:
    try:
        return (request.folder / EVENTS).read_text(errors="replace")
    except OSError:
        return ""


def _await_ending(request: JobRequest) -> str:
    """Wait briefly for why a job ended. The log tells why a moment after the queue tells that."""
    for _ in range(5):
        if (reason := logged_ending(_events(request))) not in ("", EVICTED):
            break
        time.sleep(0.1)
    return reason


def logged_ending(events: str) -> str:
    """Why the first of the jobs stopped, if one has."""
    endings, evicted, failures = [], False, 0
    for code, text in re.findall(r"(?ms)^(\d{3}) \([\d.]+\) [^\n]*\n(.*?)^\.\.\.$", events):
        first = text.strip().partition("\n")[0]
        if code == "005" and (found := re.search(r"\((return value|signal) (\d+)\)", text)):
            endings.append(describe_exit(int(found[2]) * (-1 if found[1] == "signal" else 1)))
        elif code == "009" and not (evicted and "PeriodicRemove" in text):
            endings.append("cancelled" if "condor_rm" in text else f"cancelled ({first})")
        elif code == "012":
            number = int(found[1]) if (found := re.search(r"Code (\d+) Subcode", text)) else 0
            if number not in _HELD_ON_REQUEST or evicted:
                endings.append(_fatal_hold(number, first))
        elif code == "007" and (failures := failures + 1) >= _GIVE_UP_AFTER:
            endings.append(f"HTCondor could not start it ({first})")
        evicted = evicted or code in ("004", "024")
    return next(iter(endings), EVICTED if evicted else "")


def _collect_logs(request: JobRequest) -> None:
    """Join the slots' own files into the job's log."""
    with suppress(OSError):
        parts = sorted(request.folder.glob("slot-*.out"), key=lambda path: path.stat().st_mtime)
        size = sum(part.stat().st_size for part in parts)
        if size > (request.log.stat().st_size if request.log.exists() else 0):
            request.log.write_bytes(b"".join(part.read_bytes() for part in parts))
