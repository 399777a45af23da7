"""A local pool's priority: the operating system's, for the supervisor and all its workers."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from pool._common.errors import SchedulerError
from pool._schedulers.priority import Reading, Scale

if sys.platform == "win32":
    SCALE = Scale("level", (-2, -1, 0, 1, 2), range(-2, 3))
    _CLASSES = {
        -2: psutil.IDLE_PRIORITY_CLASS,
        -1: psutil.BELOW_NORMAL_PRIORITY_CLASS,
        0: psutil.NORMAL_PRIORITY_CLASS,
        1: psutil.ABOVE_NORMAL_PRIORITY_CLASS,
        2: psutil.HIGH_PRIORITY_CLASS,
    }

    def _read(process: psutil.Process) -> Reading:
        number = next((n for n, name in _CLASSES.items() if name == process.nice()), 2)
        return Reading(number, range(-2, 1), "Windows starts no worker above normal.")

    def _write(process: psutil.Process, number: int) -> None:
        process.nice(_CLASSES[number])

else:
    import resource

    SCALE = Scale("nice", (19, 10, 0, -10, -20), range(-20, 20))

    def _read(process: psutil.Process) -> Reading:
        number = process.nice()
        limit = resource.getrlimit(resource.RLIMIT_NICE)[0] if sys.platform == "linux" else 0
        if os.geteuid() == 0 or limit == resource.RLIM_INFINITY or limit >= 40:
            return Reading(number, SCALE.numbers)
        why = "Only an administrator may raise a process's priority, even back to what it was."
        return Reading(number, range(min(number, 20 - limit), 20), why)

    def _write(process: psutil.Process, number: int) -> None:
        # On Linux each thread has its own value, and a process group reaches them all.
        os.setpriority(os.PRIO_PGRP, os.getpgid(process.pid), number)
        if os.getsid(process.pid) == process.pid:
            # A desktop kernel shares the CPU between sessions first, by a value of their own.
            with suppress(OSError):
                Path(f"/proc/{process.pid}/autogroup").write_text(str(number))


def read(pid: int) -> Reading:
    """Read a supervisor's priority, and what it can be changed to."""
    try:
        return _read(psutil.Process(pid))
    except psutil.NoSuchProcess:
        raise SchedulerError("The workers have just ended. Open a new pool.") from None


def write(pid: int, number: int) -> None:
    """Set the priority of a supervisor and of all its workers."""
    with suppress(psutil.NoSuchProcess):
        leader = psutil.Process(pid)
        _write_if_alive(leader, number)  # first, so that a worker started meanwhile inherits it
        for process in leader.children(recursive=True):
            _write_if_alive(process, number)


def _write_if_alive(process: psutil.Process, number: int) -> None:
    try:
        with suppress(ProcessLookupError, psutil.NoSuchProcess):
            _write(process, number)
    except (PermissionError, psutil.AccessDenied):
        raise SchedulerError(
            f"This machine does not let you set {SCALE.describe(number)}. Choose a lower priority."
        ) from None
