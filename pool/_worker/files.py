"""A node's own copies of the pool's `files`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any


def copies_folder(node_folder: str) -> Path:
    """Where this node keeps its copies.

    It exists only on a node that cannot see the notebook's own files.
    """
    return Path(node_folder, "files")


def modules_folder(node_folder: str) -> Path:
    """Where this node keeps the local modules of a notebook that is on another computer."""
    return Path(node_folder, "modules")


class FileCopies:
    """Writes and removes the copies, as the owner sends changes."""

    def __init__(self, folder: Path, *, sees_originals: bool | None = None) -> None:
        self._folder = folder
        self._sees_originals = sees_originals

    def update(self, cwd: str, files: Mapping[str, Sequence[Any] | None]) -> str:
        """Store `files`.

        Each name has its content and its time, or None if it is gone. Returns any error.
        """
        if self._sees_originals is None:
            self._sees_originals = all(_is_at(Path(cwd, n), *f) for n, f in files.items() if f)
        try:
            for name, file in () if self._sees_originals else files.items():
                path = self._folder / name
                if file is None:
                    path.unlink(missing_ok=True)
                else:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(file[0])
        except OSError as error:
            return str(error)
        return ""


def _is_at(path: Path, content: bytes, changed: int) -> bool:
    try:
        status = path.stat()
    except OSError:
        return False
    return (status.st_size, status.st_mtime_ns) == (len(content), changed)
