"""A job that is a process on this machine, leading a session of its own.

Its pid alone cannot identify it to another process, since pids are reused. So each job carries its
folder in its environment, and a session is only signalled if one of its members has that mark.
"""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

import psutil

from pool._common.errors import SchedulerError
from pool._common.processes import APART, kill_tree
from pool._schedulers.base import JobRequest, JobStatus

_MARK = "POOL_JOB_FOLDER"
GRACE_SECONDS = 2.0

# Only a parent can learn an exit code.
_children: dict[tuple[str, int], "subprocess.Popen[bytes]"] = {}


def start(request: JobRequest, command: Sequence[str], env: Mapping[str, str]) -> int:
    """Start a command in a new session that writes to the job's log, and return its pid."""
    try:
        with open(request.log, "ab") as log:
            child = subprocess.Popen(
                command,
                cwd=request.cwd,
                env={**env, _MARK: str(request.folder)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **APART,
            )
    except OSError as error:
        raise SchedulerError(
            f"Cannot start the workers: {error.strerror}: {error.filename or command[0]}. "
            "Check that path."
        ) from None
    _children[str(request.folder), child.pid] = child
    return child.pid


def status(request: JobRequest, pid: int) -> JobStatus:
    """Tell whether the session's leader still runs, or how it ended."""
    if child := _children.get((str(request.folder), pid)):
        code = child.poll()
        return JobStatus("running") if code is None else JobStatus("ended", describe_exit(code))
    if _is_marked(request, pid):
        return JobStatus("running")
    return JobStatus("ended", "its process is gone")


def describe_exit(code: int) -> str:
    """Put an exit code into words. A negative code is a signal."""
    if code >= 0:
        return f"exit code {code}"
    names = {member.value: member.name for member in signal.Signals}
    return f"killed by {names.get(-code, f'signal {-code}')}"


def end(request: JobRequest, pid: int) -> None:
    """End the whole session, also when its leader has already died."""
    if sys.platform == "win32":  # it has no sessions, so the mark alone must do
        marked = [found for found in psutil.process_iter() if _is_marked(request, found.pid)]
        for process in marked:
            kill_tree(process)
        psutil.wait_procs(marked, GRACE_SECONDS)
        return
    child = _children.get((str(request.folder), pid))
    is_our_child = child is not None and child.poll() is None
    if not is_our_child and not any(_is_marked(request, member) for member in _members(pid)):
        return
    for signum, patience in ((signal.SIGTERM, GRACE_SECONDS), (signal.SIGKILL, 1.0)):
        for group in set(_members(pid).values()):
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(group, signum)
        if wait_until_empty(pid, patience):
            break
    if child:
        with suppress(subprocess.TimeoutExpired):
            child.wait(1.0)


def wait_until_empty(session: int, seconds: float) -> bool:
    """Wait for a session's processes to end. False if some outlast `seconds`."""
    deadline = time.monotonic() + seconds
    while _members(session):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


def _members(session: int) -> dict[int, int]:
    """The process group of each living process in the session."""
    members = {}
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if os.getsid(pid) == session and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                members[pid] = os.getpgid(pid)
    return members


def _is_marked(request: JobRequest, pid: int) -> bool:
    try:
        return psutil.Process(pid).environ().get(_MARK) == str(request.folder)
    except (OSError, psutil.Error):
        return False
