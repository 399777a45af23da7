"""Reading a log while it grows."""

import os
from pathlib import Path


class Follower:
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
