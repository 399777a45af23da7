"""A Slurm job's state, in words for someone who has never used Slurm."""

import os
import re
import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pool._common.errors import SchedulerError
from pool._config.values import write_duration
from pool._schedulers.base import JobStatus
from pool._schedulers.checks import STATE_FOLDER_ADVICE
from pool._schedulers.commands import CommandError, UnreadableError, read_seconds
from pool._schedulers.sessions import describe_exit
from pool._schedulers.slurm import capacity, client

# The first pattern that matches Slurm's reason explains it.
_NEVER_STARTS = {
    "PartitionConfig": "it is too large or too long for the queue; ask for less or change --queue",
    "PartitionTimeLimit": "the queue does not allow so long a job; lower --time or change --queue",
    "PartitionNodeLimit": "the queue cannot give that many nodes; change --nodes or --queue",
    "BadConstraints": "no node has what the job asks for; ask for less or change --queue",
    "AccountNotAllowed|Job's account not (permitted|known).*": (
        "this account may not use the queue; change --account or --queue"
    ),
    "InvalidQOS|QOSNotAllowed|Job's QOS not (permitted|known).*": (
        "that quality of service is not allowed; change --queue, or --qos in --scheduler-args"
    ),
    "DependencyNeverSatisfied": "a job that it depends on failed; change --scheduler-args",
    ".*MaxWallDurationPerJob.*": "the job is longer than your limit; lower --time",
    ".*Max.*Per(Job|Node).*|MaxMemPerLimit": "the job is larger than your limit; ask for less",
    "QOSMin.*": "the queue only takes larger jobs; ask for more (often a GPU) or change --queue",
}
# Slurm also gives these while nodes that the job needs are down or drained.
_MAY_PASS = ("PartitionNodeLimit", "PartitionConfig")
_WAITS = {
    "None": "waiting for Slurm to look at it",
    "Resources": "waiting for CPUs, GPUs or memory to become free",
    "Priority": "other jobs are ahead in the queue",
    "BeginTime": "its start time has not come",
    "Dependency": "waiting for another job",
    "Reservation": "waiting for its reservation to begin",
    "Licenses": "waiting for a licence",
    "Partition(Down|Inactive)": "the queue is closed for now",
    "ReqNodeNotAvail.*|Nodes required.*": "the nodes it needs are down or reserved",
    "InvalidAccount": "Slurm does not know the account; check --account",
    "(Assoc|QOS).*": "you or your group have reached a usage limit",
    ".*": "waiting",
}
_ENDINGS = {
    "CANCELLED": "cancelled",
    "TIMEOUT": "time limit",
    "TimeLimit": "time limit",
    "DEADLINE": "time limit (its deadline)",
    "OUT_OF_MEMORY": "out of memory",
    "OutOfMemory": "out of memory",
    "NODE_FAIL": "node failure",
    "NodeDown": "node failure",
    "BOOT_FAIL": "node failure",
    "PREEMPTED": "cancelled to make room for a more urgent job",
}
_LOGGED_ENDINGS = {
    r"DUE TO TIME LIMIT \*\*\*": "time limit",
    r"DUE TO NODE FAILURE|srun: error: Node failure": "node failure",
    r"DUE TO PREEMPTION \*\*\*": _ENDINGS["PREEMPTED"],
    r"Detected \d+ oom.kill event|srun: error: .*Out Of Memory": "out of memory",
    r"\*\*\* JOB \S+ ON \S+ CANCELLED AT": "cancelled",
}
_TASK_ENDED = r"srun: error: (\S+): tasks? [\d,-]+: "
_STEP_EVENTS = {
    _TASK_ENDED + r"Exited with (exit code \d+)": r"\2 on \1",
    _TASK_ENDED + "Killed": r"killed by SIGKILL on \1",
    _TASK_ENDED + "(Segmentation fault|Aborted|Bus error|Illegal instruction)": r"crash on \1 (\2)",
    r"srun: error: Unable to create step for job \d+: (.*)": r"Slurm refused to start it (\1)",
    r"\*\*\* STEP \S+ ON \S+ CANCELLED AT|srun: Job step aborted": "cancelled",
}
_ENDED = {"COMPLETING", "COMPLETED", "FAILED", "SPECIAL_EXIT", "REVOKED", *_ENDINGS}
_SETTLE_SECONDS = 1.0
_LOG_TAIL_BYTES = 16384


class QueueEntry(NamedTuple):
    """One job as squeue prints it."""

    state: str
    time_left: str
    exit_code: str
    reason: str
    queue: str = ""
    time_limit: str = ""
    nodes: str = ""
    cpus: str = ""


def job_status(job_id: str, log: Path, cluster: str | None = None) -> JobStatus:
    deadline = time.monotonic() + _SETTLE_SECONDS
    while True:
        report = _ask(job_id, cluster)
        if report is None:
            return JobStatus("ended", logged_ending(log) or _forgotten(log))
        status = interpret(report, log)
        if status.hopeless and report.reason.startswith("Partition"):
            return _judge_queue(status, report, cluster)
        if status.state != "ended" or status.reason:
            return status
        # COMPLETING hides the final state, and the log takes a moment to tell it.
        if time.monotonic() > deadline:
            return JobStatus("ended", "cancelled or finished; Slurm is still clearing it up")
        time.sleep(0.2)


def _ask(job_id: str, cluster: str | None) -> QueueEntry | None:
    """Ask squeue about a job. None if Slurm does not list the job."""
    # The reason is free text, so it comes last.
    fields = client.columns(
        "State", "TimeLeft", "exit_code", "Partition", "TimeLimit", "NumNodes", "NumCPUs", "Reason"
    )
    flags = ("--noheader", "--states=all", "-j", job_id, fields)
    listing = client.run_about_job("squeue", *flags, cluster=cluster)
    for state, time_left, exit_code, *rest, reason in client.rows(listing, 8):
        if re.fullmatch("[A-Z_]+", state):
            return QueueEntry(state, time_left, exit_code, reason, *rest)
    if client.is_blank(listing):
        return None
    # To take this for the job's end would close a pool that is running.
    raise UnreadableError("squeue", listing)


def _forgotten(log: Path) -> str:
    if log.exists():
        return "Slurm no longer lists the job"
    return (
        f"Slurm no longer lists the job, and it left no log in {log.parent}; unless it was "
        f"cancelled while it waited, {STATE_FOLDER_ADVICE}"
    )


def interpret(report: QueueEntry, log: Path) -> JobStatus:
    """Turn squeue's entry into a status, with the reason in plain words."""
    if report.state in _ENDED:
        return JobStatus("ended", _ending(report, log))
    if report.state in ("SUSPENDED", "STOPPED"):
        return JobStatus("suspended", f"Slurm has paused it ({report.state})")
    if report.state == "CONFIGURING":
        return JobStatus("queued", f"its nodes are starting up ({report.state})")
    if report.state in ("RUNNING", "RESIZING", "SIGNALING", "STAGE_OUT"):
        return JobStatus("running", seconds_left=read_seconds(report.time_left))
    if "held" in report.reason.lower() or "HOLD" in report.state:
        who = "`%pool release`" if report.reason == "JobHeldUser" else "an administrator"
        return JobStatus("held", f"on hold until {who} frees it ({report.reason})")
    pattern, words = next(
        (pattern, words)
        for pattern, words in (_NEVER_STARTS | _WAITS).items()
        if re.fullmatch(pattern, report.reason)
    )
    reason = words if report.reason == "None" else f"{words} ({report.reason})"
    # A job in several queues shows one queue's reason, and may still start in another.
    return JobStatus(
        "queued", reason, hopeless=pattern in _NEVER_STARTS and "," not in report.queue
    )


def _judge_queue(status: JobStatus, report: QueueEntry, cluster: str | None) -> JobStatus:
    """Tell whether a job that does not fit its queue never will, or only for now."""
    if exceeded := _exceeded_limit(report, cluster):
        return replace(status, reason=exceeded)
    if report.reason not in _MAY_PASS:
        return status
    try:
        if not capacity.has_nodes_out_of_service(report.queue, cluster):
            return status
    except SchedulerError:
        return replace(status, hopeless=False)
    return JobStatus(
        "queued",
        f"the queue has too few working nodes for it now; wait, or ask for less ({report.reason})",
    )


def _exceeded_limit(report: QueueEntry, cluster: str | None) -> str:
    """Say which limit of its queue a job exceeds.

    Slurm's own reason has no numbers, and for a while is PartitionConfig whatever the limit.
    """
    try:
        listing = client.run("scontrol", "show", "partition", report.queue, cluster=cluster)
    except CommandError:
        return ""
    limits = dict(re.findall(r"(\w+)=(\S+)", listing))
    queue = f"the queue {report.queue}"
    asked, longest = map(read_seconds, (report.time_limit, limits.get("MaxTime", "")))
    if asked and longest and asked > longest:
        return (
            f"it asks for {write_duration(asked)}, but {queue} allows {write_duration(longest)}; "
            "lower --time or change --queue"
        )
    for count, key, unit, verb in (
        (report.cpus, "TotalCPUs", "CPUs", "has"),
        (report.nodes, "MaxNodes", "nodes", "allows"),
        (report.nodes, "TotalNodes", "nodes", "has"),
    ):
        limit = limits.get(key, "")
        if count.isdecimal() and limit.isdecimal() and int(count) > int(limit):
            return (
                f"it asks for {count} {unit}, but {queue} {verb} {limit}; "
                "ask for less or change --queue"
            )
    fewest = limits.get("MinNodes", "")
    if report.nodes.isdecimal() and fewest.isdecimal() and int(report.nodes) < int(fewest):
        return f"{queue} takes only jobs of {fewest} nodes or more; change --nodes or --queue"
    return ""


def _ending(report: QueueEntry, log: Path) -> str:
    """Say why a job ended. Empty while it cannot be told yet."""
    if known := _ENDINGS.get(report.state) or _ENDINGS.get(report.reason) or logged_ending(log):
        return known
    if report.state == "COMPLETING" and report.reason == "None":
        return ""
    if words := _NEVER_STARTS.get(report.reason):
        return f"{words} ({report.reason})"
    if report.state in ("FAILED", "COMPLETING") and not log.exists():
        return (
            f"Slurm could not start it ({report.reason}); if its node cannot write to "
            f"{log.parent}, {STATE_FOLDER_ADVICE}"
        )
    return _describe_exit_code(report)


def _describe_exit_code(report: QueueEntry) -> str:
    """Put a job's exit code into words.

    squeue prints CODE:SIGNAL since Slurm 23.02, and before that the status that wait gave.
    """
    if found := re.fullmatch(r"(\d+):(\d+)", report.exit_code):
        code, signum = int(found[1]), int(found[2])
    elif report.exit_code.isdecimal():
        code, signum = divmod(int(report.exit_code), 256)
    else:
        return f"Slurm lists it as {report.state}, with the exit code {report.exit_code!r}"
    return describe_exit(-(signum & 127) or code)


def logged_ending(log: Path) -> str:
    """Why the job or its steps stopped, if Slurm wrote that in the log."""
    try:
        with open(log, "rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
            tail = file.read().decode(errors="replace")
    except OSError:
        return ""
    for pattern, words in _LOGGED_ENDINGS.items():
        if re.search(pattern, tail):
            return words
    # When one node fails, srun ends the others and exits with their code. The cause comes first.
    events = [
        (found.start(), found.expand(words))
        for pattern, words in _STEP_EVENTS.items()
        if (found := re.search(pattern, tail))
    ]
    return min(events)[1] if events else ""
