"""An HPC Pack job's state, and its tasks' output."""

import re
import time
from datetime import date

from pool._schedulers.base import JobRequest, JobStatus
from pool._schedulers.hpcpack.rest import RefusedError, Server

VALIDATING = ("Submitted", "Validating", "ExternalValidation")
ENDED = ("Finishing", "Finished", "Failed", "Canceling", "Canceled")


def job_status(server: Server, request: JobRequest, job_id: str) -> JobStatus:
    try:
        job = server.read(f"/jobs/{job_id}", "State", "ErrorMessage", "PendingReason", "HoldUntil")
    except RefusedError as error:
        if error.code != 404:
            raise
        return JobStatus("ended", "HPC Pack no longer lists the job")
    state = job["State"]
    if state in ENDED:
        _fetch_log(server, request, job_id)
        how = {"Canc": "cancelled", "Fail": "failed"}.get(state[:4], "finished")
        said = " ".join(job.get("ErrorMessage", "").split())
        if re.search(r"run ?time", said, re.I) and how == "cancelled":
            how = "time limit"
        return JobStatus("ended", f"{how} ({said})" if said else how)
    if state == "Running":
        return JobStatus("running", seconds_left=_seconds_left(request))
    if state == "Configuring":
        return JobStatus("held", "it is being edited; submit it again in HPC Job Manager")
    if state in VALIDATING:
        return JobStatus("queued", "HPC Pack is checking it")
    if _is_ahead(server, job.get("HoldUntil", "")):
        return JobStatus("held", "on hold until it is released")
    cause = job.get("PendingReason", "")
    return JobStatus("queued", "waiting" + ("" if cause in ("", "None") else f" ({cause})"))


def _seconds_left(request: JobRequest) -> float | None:
    """Count the job's time left from when it was first seen running.

    The server's times name no time zone.
    """
    if not request.options.time:
        return None
    mark = request.folder / "running"
    if not mark.exists():
        mark.touch()
    return max(0.0, mark.stat().st_mtime + request.options.time - time.time())


def _is_ahead(server: Server, moment: str) -> bool:
    """Whether a date in the server's own format comes after today."""
    numbers = [int(digits) for digits in re.findall(r"\d+", moment)[:3]]
    if len(numbers) < 3 or max(numbers) < date.today().year:
        return False
    pattern = server.call("GET", "/cluster/info/dateTimeFormat")
    order = "yMd" if numbers[0] > 31 else sorted("yMd", key=str(pattern).find)
    parts = dict(zip(order, numbers, strict=True))
    return (parts["y"], parts["M"], parts["d"]) > date.today().timetuple()[:3]


def _fetch_log(server: Server, request: JobRequest, job_id: str) -> None:
    """Copy the tasks' output to the job's log.

    HPC Pack keeps the end of what each task printed, also of one that could not read a share.
    """
    tasks = list(server.rows(f"/jobs/{job_id}/tasks", "Name", "ExitCode", "ErrorMessage", "Output"))
    # An error shows the log's last lines, so tasks that failed and said something come last.
    tasks.sort(key=lambda task: (bool(task.get("Output")), task.get("ExitCode", "") not in "0"))
    names: dict[str, list[str]] = {}
    for task in tasks:
        text = f"{task.get('Output', '').strip()}\n{task.get('ErrorMessage', '')}".strip()
        names.setdefault(text, []).append(task["Name"])
    if log := "".join(f"[{', '.join(names[text])}]\n{text}\n" for text in names if text):
        request.log.write_text(log, encoding="utf-8")
