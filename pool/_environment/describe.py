"""Read the calling process's environment. Only the variables named here are ever reported."""

import codecs
import contextlib
import hashlib
import itertools
import locale
import os
import platform
import sys
import time
from collections.abc import Iterable
from pathlib import Path

import psutil

from pool._environment import packages
from pool._environment.facts import Environment

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
SEARCH_VARIABLES = ("PATH", "LD_LIBRARY_PATH", "LD_PRELOAD")
_LIMITS = {
    "address_space": "RLIMIT_AS",
    "data": "RLIMIT_DATA",
    "stack": "RLIMIT_STACK",
    "locked_memory": "RLIMIT_MEMLOCK",
    "file_size": "RLIMIT_FSIZE",
    "open_files": "RLIMIT_NOFILE",
    "processes": "RLIMIT_NPROC",
    "cpu_seconds": "RLIMIT_CPU",
}
_SAMPLED_FILES = 20


def describe(files: Iterable[str] = (), with_packages: bool = True) -> Environment:
    """`files` are names to look for in the working folder."""
    installed = packages.installed() if with_packages else {}
    folder = working_folder()
    return Environment(
        python=platform.python_version(),
        executable=sys.executable,
        system=f"{platform.system()} {platform.machine()}",
        glibc=glibc(),
        packages=installed,
        loaded=packages.loaded(),
        imported=tuple(filter(packages.is_imported, installed)),
        folder=folder,
        writable=os.access(folder, os.W_OK),
        absent_files=tuple(name for name in files if not os.path.lexists(name)),
        threads={name: os.environ[name] for name in THREAD_VARIABLES if name in os.environ},
        cpus=_cpus(),
        host_cpus=os.cpu_count() or 1,
        limits=_limits(),
        encoding=codecs.lookup(locale.getpreferredencoding(False)).name,
        utc_offset=time.localtime().tm_gmtoff,
        search_paths={name: folders(os.environ.get(name)) for name in SEARCH_VARIABLES},
        late_library_path=loader_path() != os.environ.get("LD_LIBRARY_PATH"),
    )


def fingerprint() -> str:
    """Processes of one host that agree in this find the same modules, libraries and programs."""
    variables = [os.environ.get(name) for name in SEARCH_VARIABLES]
    setting = [sys.executable, sys.path, working_folder(), variables, loader_path()]
    return hashlib.sha256(ascii(setting).encode()).hexdigest()


def sample_files() -> list[str]:
    """Some names in the working folder. Hidden files come and go too quickly to compare."""
    try:
        with os.scandir() as entries:
            names = (entry.name for entry in entries if not entry.name.startswith((".", "__")))
            return sorted(itertools.islice(names, _SAMPLED_FILES))
    except OSError:
        return []


def working_folder() -> str:
    try:
        return os.getcwd()
    except OSError:
        return ""


def glibc() -> str:
    with contextlib.suppress(AttributeError, ValueError, OSError):
        return (os.confstr("CS_GNU_LIBC_VERSION") or "").removeprefix("glibc ")
    return ""


def folders(search_path: str | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, (search_path or "").split(os.pathsep))))


def loader_path() -> str | None:
    """LD_LIBRARY_PATH as this process began with it, which is the only time that it is read."""
    if sys.platform == "linux":
        with contextlib.suppress(psutil.Error, OSError):
            return psutil.Process().environ().get("LD_LIBRARY_PATH")
    return os.environ.get("LD_LIBRARY_PATH")


def _cpus() -> tuple[int, ...]:
    if hasattr(os, "sched_getaffinity"):
        return tuple(sorted(os.sched_getaffinity(0)))
    return tuple(range(os.cpu_count() or 1))


def _limits() -> dict[str, int | None]:
    if sys.platform == "win32":
        return {}
    import resource

    soft = {name: resource.getrlimit(getattr(resource, key))[0] for name, key in _LIMITS.items()}
    limits = {name: None if n == resource.RLIM_INFINITY else n for name, n in soft.items()}
    return {"memory": _cgroup_memory(), **limits}


def _cgroup_memory() -> int | None:
    """The tightest limit on this process's cgroup or above it, in either version of cgroups."""
    try:
        memberships = Path("/proc/self/cgroup").read_text().splitlines()
    except OSError:
        return None
    files = {
        "": "/sys/fs/cgroup{}/memory.max",
        "memory": "/sys/fs/cgroup/memory{}/memory.limit_in_bytes",
    }
    found = []
    for _, controller, group in (line.split(":", 2) for line in memberships):
        for level in (Path(group), *Path(group).parents) if controller in files else ():
            with contextlib.suppress(OSError, ValueError):
                found.append(int(Path(files[controller].format(level)).read_text()))
    return min((limit for limit in found if limit < psutil.virtual_memory().total), default=None)
