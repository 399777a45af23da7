"""What a process holds, read from /proc, and whether a series of such readings grows."""

import contextlib
import os
import re
import time
from pathlib import Path
from typing import NamedTuple

import psutil

_SHARED = re.compile(r"/memfd:|/dev/shm/|/SYSV")


class Reading(NamedTuple):
    memory: float  # MB, resident and anonymous
    threads: int
    descriptors: int
    shared_memory: int  # segments that are open or mapped
    processes: int  # descendants, dead ones included


def read(pid):
    folder = Path(f"/proc/{pid}")
    status = dict(line.split(":", 1) for line in (folder / "status").read_text().splitlines())
    files = []
    for link in (folder / "fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            files.append(os.readlink(link))
    mapped = (folder / "maps").read_text().splitlines()
    return Reading(
        memory=int(status["RssAnon"].split()[0]) / 1000,
        threads=int(status["Threads"]),
        descriptors=len(files),
        shared_memory=sum(bool(_SHARED.search(name)) for name in [*files, *mapped]),
        processes=len(psutil.Process(pid).children(recursive=True)),
    )


def read_at_rest(pid, series, seconds):
    """Threads, segments and processes that are on their way out get that long to go."""
    deadline = time.monotonic() + seconds
    while True:
        now = read(pid)
        is_usual = all(
            getattr(now, gauge) <= max(getattr(earlier, gauge) for earlier in series or [now])
            for gauge in ("threads", "shared_memory", "processes")
        )
        if is_usual or time.monotonic() > deadline:
            return now
        time.sleep(0.05)


def thirds(series):
    """The first and the last."""
    third = max(1, len(series) // 3)
    return series[:third], series[-third:]


def ends(series):
    """The most in the first third, and the least in the last: what comes and goes is no leak."""
    first, last = (zip(*part, strict=True) for part in thirds(series))
    return Reading(*map(max, first)), Reading(*map(min, last))


def growth(series, allowed):
    """By gauge: from what and to what it rose, if by more than `allowed`."""
    rows = zip(Reading._fields, *ends(series), allowed, strict=True)
    return {name: (first, last) for name, first, last, more in rows if last > first + more}
