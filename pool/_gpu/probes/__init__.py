"""The side of a probe that runs in a short-lived child.

Each module here has a `probe` function for one API, but for `cupy_internals`.

These modules run without `pool` or site-packages on hand, so they use relative imports and the
standard library. Numbers that a driver returns are checked before they are used.
"""

import json
import os
import sys

MARKER = b"pool-probe:"
_MOST_DEVICES = 256


class Nonsense(Exception):
    """A library claimed success with an answer that cannot be true."""


def tell(**facts: object) -> None:
    """Report facts now, in case the next call never returns. Lists add to earlier lists."""
    os.write(1, b"\n" + MARKER + json.dumps(facts).encode() + b"\n")


def plausible(count: int) -> int:
    """Return a driver's count of devices. Raises Nonsense if it cannot be true."""
    if not 0 <= count <= _MOST_DEVICES:
        raise Nonsense(f"returned the absurd count {count}")
    return count


def one_line(error: object) -> str:
    """An error's text, short enough to be evidence."""
    return " ".join(str(error).replace("=" * 8, "").split())[:400]


def pci_address(text: str) -> str:
    """Spell a PCI address as sysfs does. NVML writes a longer domain, and in capitals."""
    domain, _, rest = text.lower().partition(":")
    return f"{domain.lstrip('0').zfill(4)}:{rest}" if rest else ""


def mapped_library(name: str) -> str | None:
    """The file behind a library that this Linux process has loaded, with links resolved."""
    try:
        with open("/proc/self/maps", errors="replace") as maps:
            paths = [line.split(maxsplit=5)[-1].strip() for line in maps if f"/{name}" in line]
    except OSError:
        return None
    return paths[0] if paths else None


def _contain(lifetime: int) -> None:
    """Leave no core file or dialog after a crash, and no process if the parent is killed."""
    import ctypes

    if sys.platform == "win32":
        import faulthandler

        ctypes.windll.kernel32.SetErrorMode(0x8003)
        faulthandler.dump_traceback_later(lifetime, exit=True)
    else:
        import resource
        import signal

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        # An interrupt meant for a cell must not pass for a driver's crash.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(lifetime)
        if sys.platform == "linux":
            set_parent_death_signal = 1
            ctypes.CDLL(None).prctl(set_parent_death_signal, ctypes.c_ulong(signal.SIGKILL))


def main() -> None:
    """Run the probe that the command line orders."""
    del sys.path[0]
    order = json.loads(sys.argv[2])
    try:
        _contain(order["lifetime"])
        module = __import__(f"{__name__}.{order['probe']}", fromlist=["probe"])
        sys.path += [entry for entry in order["path"] if entry not in sys.path]
        module.probe(**order["arguments"])
    except Nonsense as error:
        tell(trouble=str(error))
    except Exception as error:  # on Windows, ctypes turns an access violation into OSError
        tell(trouble=f"failed with {type(error).__name__} ({str(error)[:200]})")
    tell(done=True)
    os._exit(0)  # a driver's exit handlers can hang or crash too
