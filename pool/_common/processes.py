"""Starting and ending child processes, on any system."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import psutil

# For Popen. Such a process is not reached by its parent's interrupts, nor by its restart.
APART: dict[str, Any] = {"start_new_session": True}
if sys.platform == "win32":
    APART = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW}


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def kill_tree(root: psutil.Process) -> None:
    """Kill a process and its descendants, one by one, as Windows needs."""
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in [*root.children(recursive=True), root]:
            with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):
                process.kill()


def start_child(command: Sequence[Any], **options: Any) -> "subprocess.Popen[bytes]":
    """Start a child with no input, whose output is piped, and which `end_child` can end whole."""
    piped = dict[str, Any](stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    return subprocess.Popen(command, **piped | APART | options)


def end_child(child: "subprocess.Popen[bytes]", seconds: float = 1) -> None:
    """Kill a child and all that it has started. The wait is bounded: one in a driver cannot die."""
    with contextlib.suppress(OSError, psutil.Error):
        if hasattr(os, "killpg"):
            child.kill()
            os.killpg(child.pid, signal.SIGKILL)
        elif child.poll() is None:
            kill_tree(psutil.Process(child.pid))
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(seconds)


class ChildResult(NamedTuple):
    """How a child ended, and what it printed."""

    code: int | None  # None if it ran out of time
    output: str
    errors: str = ""

    @property
    def text(self) -> str:
        return self.output + self.errors


def run_child(
    command: Sequence[str], seconds: float, *, merged: bool = False, **options: Any
) -> ChildResult:
    """Run a child, and end it after `seconds` or an interrupt. OSError if it cannot start.

    With `merged`, both streams go to `output` by way of a file, which a daemon that the child
    leaves behind cannot hold open as it would a pipe.
    """
    with contextlib.ExitStack() as stack:
        if merged:
            log = options["stdout"] = options["stderr"] = stack.enter_context(
                tempfile.TemporaryFile()
            )
        child, deadline = start_child(command, **options), time.monotonic() + seconds
        streams = None
        try:
            # In short steps, because Windows cannot interrupt a wait.
            while streams is None and time.monotonic() < deadline:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    streams = child.communicate(timeout=0.1)
        finally:
            if streams is None:
                end_child(child)
        code = None if streams is None else child.returncode
        if merged:
            log.seek(0)
            streams = log.read(), b""
    texts = (data.decode(errors="replace").replace("\r\n", "\n") for data in streams or (b"",))
    return ChildResult(code, *texts)
