"""The files that the owner has sent the nodes, kept for the nodes of further jobs."""

from collections.abc import Iterator

from pool._head.spool import Spool, Stowed
from pool._protocol.control import StoreFiles


class SentFiles:
    """The latest version of each."""

    def __init__(self) -> None:
        self._spool = Spool()
        self._cwd = b""
        self._files: dict[tuple[bytes, bool], tuple[Stowed, int]] = {}

    def note(self, request: StoreFiles) -> None:
        self._cwd = request.cwd
        for name, file in request.files.items():
            if old := self._files.pop((name, request.are_modules), None):
                self._spool.free(old[0])
            if file is not None:
                self._files[name, request.are_modules] = self._spool.stow(file[0]), file[1]

    def requests(self) -> Iterator[StoreFiles]:
        for kind in {are_modules for _, are_modules in self._files}:
            files: dict[bytes, tuple[bytes, int] | None] = {
                name: (self._spool.read(stowed), changed)
                for (name, are_modules), (stowed, changed) in self._files.items()
                if are_modules == kind
            }
            yield StoreFiles(self._cwd, files, kind, ranks=[])
