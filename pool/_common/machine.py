"""What a process can read about its machine, on any system."""

import contextlib
import hashlib
import os
import socket
import sys
from pathlib import Path

# What sizes the thread pools of NumPy and its kin.
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "POLARS_MAX_THREADS",
    "RAYON_NUM_THREADS",
)
HASH_SEED = "PYTHONHASHSEED"


def machine_id() -> str:
    """A name for the running kernel.

    Equal for hosts that share a kernel, such as containers. It is safe to put in a report.
    """
    identity = ""
    if sys.platform == "linux":  # on Windows, that path would depend on the current drive
        with contextlib.suppress(OSError):
            identity = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return hashlib.sha256((identity or socket.gethostname()).encode()).hexdigest()[:12]


def usable_cpus() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def soft_limit(name: str) -> int | None:
    """A resource limit, such as "RLIMIT_AS". None is no limit, as always on Windows."""
    if sys.platform == "win32":
        return None
    import resource

    soft, _ = resource.getrlimit(getattr(resource, name))
    return None if soft == resource.RLIM_INFINITY else soft
