"""A pool's log files: all that each worker printed, and what its job printed."""

import contextlib
import logging
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import BinaryIO

# A worker's log moves to NAME.old at this size, so a runaway loop cannot fill the disk.
ROTATE_BYTES = 256 * 2**20
_NEWS_BYTES = 64 * 1024


def start_logging() -> None:
    """Send the pool's own records to stderr, which for a head or a supervisor is its log file."""
    handler, logger = logging.StreamHandler(), logging.getLogger("pool")
    handler.setFormatter(logging.Formatter("%(asctime)s %(name)s: %(message)s"))
    logger.addHandler(handler)
    logger.propagate = False
    level = os.environ.get("POOL_LOG_LEVEL", "").upper()
    logger.setLevel(logging.getLevelNamesMapping().get(level, logging.WARNING))


def worker_log(folder: Path, rank: int) -> Path:
    return folder / f"worker-{rank}.log"


def tail(path: Path, lines: int) -> str:
    """The end of a log; empty if there is none."""
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 1000 * lines))
            text = file.read().decode(errors="replace")
    except OSError:
        return ""
    return "\n".join(text.splitlines()[-lines:])


def log_files(folder: Path, rank: int | None = None) -> dict[str, Path]:
    """Labels and paths of one worker's log, or of all the pool's logs."""
    if rank is not None:
        return {str(rank): worker_log(folder, rank)}
    ranks = sorted(int(path.stem.partition("-")[2]) for path in folder.glob("worker-*.log"))
    own = {name: folder / f"{name}.log" for name in ("job", "head", "dask")}
    own |= {path.parent.name: path for path in sorted(folder.glob("job-*/job.log"))}
    return own | {str(rank): worker_log(folder, rank) for rank in ranks}


def read_logs(folder: Path, rank: int | None, lines: int) -> str:
    return "\n".join(
        f"[{label}] {line}"
        for label, path in log_files(folder, rank).items()
        for line in tail(path, lines).splitlines()
    )


def news_of(
    folder: Path, offsets: Mapping[str, int], others: Iterable[Path] = ()
) -> dict[str, tuple[int, bytes]]:
    """What a pool's logs, and `others` in its folder, have gained since their offsets.

    By each file's path within the folder, it gives the length and the end of what is new.
    """
    news = {}
    for path in (*log_files(folder).values(), *others):
        name = path.relative_to(folder).as_posix()
        with contextlib.suppress(OSError), path.open("rb") as file:
            size, known = file.seek(0, os.SEEK_END), offsets.get(name, 0)
            if size != known:
                start = file.seek(max(known if known < size else 0, size - _NEWS_BYTES))
                news[name] = size, file.read(size - start)
    return news


class LogWriter:
    """Appends a worker's output to its log file."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: dict[int, BinaryIO] = {}

    def write(self, rank: int, data: bytes) -> None:
        path = worker_log(self._folder, rank)
        try:
            if rank not in self._files:
                self._files[rank] = path.open("ab", buffering=0)
            self._files[rank].write(data)
            if self._files[rank].tell() > ROTATE_BYTES:
                self._files.pop(rank).close()
                path.replace(path.with_suffix(".old"))
        except OSError:
            pass  # a full disk must not stop the output from reaching the notebook


class Follower:
    """Reads the lines that are added to a log."""

    def __init__(self, path: Path, offset: int = 0) -> None:
        self._path = path
        self._offset = offset
        self._unended = b""

    def last_lines(self, count: int) -> list[str]:
        """Skip to the end. Nothing is lost or repeated between this and `lines`."""
        try:
            self._offset = max(0, self._path.stat().st_size - 1000 * count)
        except OSError:
            return []
        return self.lines()[-count:]

    def lines(self, *, finish: bool = False) -> list[str]:
        """The lines that have come since the last call. With `finish`, an unended one too."""
        try:
            # Opened anew each time, which is when NFS looks for changes.
            with self._path.open("rb") as file:
                if file.seek(0, os.SEEK_END) < self._offset:
                    self._offset = 0  # it was rotated
                file.seek(self._offset)
                new = file.read()
        except OSError:
            new = b""
        self._offset += len(new)
        *lines, self._unended = (self._unended + new).split(b"\n")
        if finish and self._unended:
            lines.append(self._unended)
            self._unended = b""
        return [line.decode(errors="replace") for line in lines]
