"""Why a worker died, and where it was."""

import contextlib
import re
import signal
from pathlib import Path

from pool._common.frames import Frame, describe_place

_MEANINGS = {
    "SIGSEGV": "a segmentation fault",
    "SIGBUS": "a bus error",
    "SIGABRT": "an abort in compiled code",
    "SIGILL": "an instruction that this CPU lacks",
    "SIGFPE": "an arithmetic fault in compiled code",
    "SIGXCPU": "its CPU time limit",
}
_WINDOWS_CRASHES = {
    0xC0000005: "an access violation",
    0xC000001D: _MEANINGS["SIGILL"],
    0xC00000FD: "a stack overflow",
    0xC0000409: _MEANINGS["SIGABRT"],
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


def is_crash(dump: str) -> bool:
    return "Fatal Python error" in dump or "Windows fatal exception" in dump


def explain_exit(code: int, dump: str, *, out_of_memory: bool) -> str:
    name = {known.value: known.name for known in signal.Signals}.get(-code, f"signal {-code}")
    if name == "SIGKILL" and out_of_memory:
        return (
            "it ran out of memory, and the system killed it (SIGKILL); use less, or ask for more "
            "with `--memory-per-worker`"
        )
    if code in _WINDOWS_CRASHES:
        reason = f"it crashed with {_WINDOWS_CRASHES[code]} ({code:#x})"
    elif code >= 0:
        reason = f"its process exited with code {code}"
    else:
        reason = f"it was killed by {name}" + (f" ({_MEANINGS[name]})" if name in _MEANINGS else "")
    if is_crash(dump) and (place := describe_place(read_stack(dump))):
        reason += f" at {place}"
    return reason
