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

import psutil

from pool._client.limits import cgroup_limit
from pool._common.machine import THREAD_VARIABLES, soft_limit, usable_cpus
from pool._doctor.environment.collect import packages
from pool._doctor.environment.facts import Environment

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


def describe(
    expected: str = "", files: Iterable[str] = (), with_packages: bool = True
) -> Environment:
    """Read this process's facts.

    `expected` is the notebook's folder, and `files` are some names that it sees there.
    """
    installed = packages.installed() if with_packages else {}
    folder = working_folder()
    with contextlib.suppress(OSError):  # here that path may lead through a link
        folder = expected if os.path.samefile(expected, folder) else folder
    return Environment(
        python=platform.python_version(),
        executable=sys.executable,
        system=f"{platform.system()} {platform.machine()}",
        glibc=glibc(),
        packages=installed,
        loaded=packages.loaded(),
        imported=tuple(filter(packages.is_imported, installed)),
        from_source=packages.from_source() if with_packages else (),
        folder=folder,
        writable=os.access(folder, os.W_OK),
        absent_files=tuple(name for name in files if not os.path.lexists(name)),
        threads={name: os.environ[name] for name in THREAD_VARIABLES if name in os.environ},
        cpus=tuple(sorted(usable_cpus())),
        host_cpus=os.cpu_count() or 1,
        limits=_limits(),
        encoding=codecs.lookup(locale.getpreferredencoding(False)).name,
        utc_offset=time.localtime().tm_gmtoff,
        search_paths={name: folders(os.environ.get(name)) for name in SEARCH_VARIABLES},
        late_library_path=loader_path() != os.environ.get("LD_LIBRARY_PATH"),
    )


def fingerprint() -> str:
    """Hash what decides which modules, libraries and programs a process of this host finds."""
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
    """The working folder, or nothing if it was deleted."""
    try:
        return os.getcwd()
    except OSError:
        return ""


def glibc() -> str:
    """The version of glibc, or nothing on a system without it."""
    with contextlib.suppress(AttributeError, ValueError, OSError):
        return (os.confstr("CS_GNU_LIBC_VERSION") or "").removeprefix("glibc ")
    return ""


def folders(search_path: str | None) -> tuple[str, ...]:
    """Split a search path, such as PATH, leaving out repeats."""
    return tuple(dict.fromkeys(filter(None, (search_path or "").split(os.pathsep))))


def loader_path() -> str | None:
    """LD_LIBRARY_PATH as this process began with it, which is the only time that it is read."""
    if sys.platform == "linux":
        with contextlib.suppress(psutil.Error, OSError):
            return psutil.Process().environ().get("LD_LIBRARY_PATH")
    return os.environ.get("LD_LIBRARY_PATH")


def _limits() -> dict[str, int | None]:
    if sys.platform == "win32":
        return {}
    limits = {name: soft_limit(key) for name, key in _LIMITS.items()}
    memory = cgroup_limit("memory")
    is_a_limit = memory is not None and memory < psutil.virtual_memory().total
    return {"memory": memory if is_a_limit else None, **limits}
