"""The `files` option: modules and data for workers that do not share the notebook's disk."""

import os
from collections.abc import Sequence
from pathlib import Path

from pool._client.connection import HeadConnection
from pool._client.variables.modules import local_modules
from pool._common.errors import ConfigError, TransferError
from pool._common.modules import file_version
from pool._protocol.control import NodeReply, StoreFiles

Listing = dict[str, tuple[str, int, int]]

MOST_BYTES = 500 * 10**6
MOST_FILES = 20_000
_SKIPPED = frozenset({"__pycache__", ".git", ".ipynb_checkpoints"})


def list_files(given: Sequence[str], cwd: str) -> Listing:
    """By its name on a worker: each file's path, its size, and when it last changed."""
    found: Listing = {}
    total = 0
    for entry in given:
        root = Path(os.path.abspath(Path(cwd, entry).expanduser()))
        if not root.exists():
            raise ConfigError(f"`files` names {entry}, but there is no {root}.")
        base = cwd if root.is_relative_to(cwd) else root.parent
        walk = os.walk(root) if root.is_dir() else [(str(root.parent), [], [root.name])]
        for folder, subfolders, names in walk:
            subfolders[:] = [name for name in subfolders if name not in _SKIPPED]
            for path in filter(Path.is_file, (Path(folder, name) for name in names)):
                name, status = path.relative_to(base).as_posix(), path.stat()
                if found.get(name, [str(path)])[0] != str(path):
                    raise ConfigError(f"`files` has two files that would both be named {name}.")
                found[name] = (str(path), status.st_size, status.st_mtime_ns)
                total += status.st_size
                if total > MOST_BYTES or len(found) > MOST_FILES:
                    raise ConfigError(
                        f"`files` takes at most {MOST_BYTES // 10**6} MB in {MOST_FILES:,} files, "
                        f"and {entry} passes that. Load large data in the notebook and use it as "
                        "a variable, or put it on a disk that the workers have."
                    )
    return found


class FileShipper:
    """Sends the nodes those of the files that have changed."""

    def __init__(self, head: HeadConnection, given: Sequence[str]) -> None:
        self._head = head
        self._given = given
        self._cwd = os.getcwd() if given and head.record.is_mirror else head.record.cwd
        # By whether they are modules.
        self._shipped: dict[bool, Listing] = {False: {}, True: {}}

    def ship_changes(self) -> None:
        self._ship(list_files(self._given, self._cwd), are_modules=False)

    def ship_modules(self) -> None:
        """Send the source of each local module, and of all the package that it is in."""
        local_modules.look()
        found: Listing = {}
        for name, file in local_modules.files.items():
            path = Path(file)
            is_package = path.name == "__init__.py"
            for source in path.parent.rglob("*.py") if is_package else [path]:
                inside = f"/{source.relative_to(path.parent).as_posix()}" if is_package else ".py"
                if version := file_version(str(source)):
                    found[name + inside] = str(source), version[1], version[0]
        self._ship(found, are_modules=True)

    def _ship(self, now: Listing, *, are_modules: bool) -> None:
        head, shipped = self._head, self._shipped[are_modules]
        if now == shipped:
            return
        gone = map(os.fsencode, shipped.keys() - now.keys())
        news: dict[bytes, tuple[bytes, int] | None] = dict.fromkeys(gone)
        for name, (path, _, changed) in now.items() - shipped.items():
            try:
                news[os.fsencode(name)] = (Path(path).read_bytes(), changed)
            except OSError as error:
                raise TransferError(f"Cannot read {path}, of `files`: {error.strerror}.") from None
        ranks, cwd = list(head.status.workers), os.fsencode(head.record.cwd)
        for reply in head.request_nodes(StoreFiles(cwd, news, are_modules, ranks=ranks), NodeReply):
            if reply.error:
                host = head.status.workers[reply.ranks[0]].host
                raise TransferError(f"{host} cannot store the pool's `files`: {reply.error}.")
        self._shipped[are_modules] = now
