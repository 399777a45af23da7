"""Why a worker died, and where it was."""

import contextlib
import os
import re
import signal
from pathlib import Path

from pool._frames import Frame, describe_place

_MEANINGS = {
    signal.SIGSEGV: "a segmentation fault",
    signal.SIGBUS: "a bus error",
    signal.SIGABRT: "an abort in compiled code",
    signal.SIGILL: "an instruction that this CPU lacks",
    signal.SIGFPE: "an arithmetic fault in compiled code",
    signal.SIGXCPU: "its CPU time limit",
}


def out_of_memory_kills() -> int:
    """How many processes the kernel has killed for memory, in any cgroup of this host."""
    with contextlib.suppress(OSError):
        if match := re.search(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.MULTILINE):
            return int(match[1])
    return 0


def read_stack(dump: str) -> list[Frame]:
    """The main thread's frames in a faulthandler dump, outermost first."""
    main_thread = re.split(r"^(?:Current thread|Thread) 0x.*$", dump, flags=re.MULTILINE)[-1]
    found = re.findall(r'^  File "(.*)", line (\d+) in (.*)$', main_thread, re.MULTILINE)
    return [Frame(file, int(line), function) for file, line, function in reversed(found)]


def explain_exit(status: int, dump: str, *, out_of_memory: bool) -> str:
    code = os.waitstatus_to_exitcode(status)
    if code >= 0:
        return f"its process exited with code {code}"
    if -code == signal.SIGKILL and out_of_memory:
        return (
            "it ran out of memory, and the system killed it (SIGKILL); use less, or ask for more "
            "with `--memory-per-worker`"
        )
    names = {known.value: known.name for known in signal.Signals}
    reason = f"it was killed by {names.get(-code, f'signal {-code}')}"
    if meaning := _MEANINGS.get(-code):  # type: ignore[call-overload]
        reason += f" ({meaning})"
    if "Fatal Python error" in dump and (place := describe_place(read_stack(dump))):
        reason += f" at {place}"
    return reason
