"""Following the notebook's folder, module path, environment and edits to local modules."""

import ast
import contextlib
import importlib.util
import multiprocessing
import os
import sys
import tempfile
import time
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from pool._common.ipython_internals import reload_in_place
from pool._common.modules import file_version, local_file
from pool._protocol.work import ClientEnvironment
from pool._serialization.fingerprints import fingerprint
from pool._spmd.current import process
from pool._worker.files import copies_folder, modules_folder

_DATA = (type(None), bool, int, float, complex, str, bytes, tuple, list, set, dict, np.ndarray)


class Changes(NamedTuple):
    """What blocks have done to a worker's surroundings."""

    path: list[tuple[str, bool]]  # each entry, and whether it comes before Python's own
    env: dict[str, str]
    folder: str


class _Finder:
    """An import hook that finds the notebook's local modules where the notebook found them.

    It also has Python list folders anew, once in each block or task that imports.
    """

    def __init__(self) -> None:
        self.is_due = False
        self.files: dict[str, str] = {}

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if self.is_due:
            self.is_due = False
            importlib.invalidate_caches()
        if os.path.isfile(file := self.files.get(name, "")):
            return importlib.util.spec_from_file_location(name, file)
        return None


class EnvironmentSync:
    """Makes this worker's surroundings those of the notebook."""

    def __init__(self, node_folder: str) -> None:
        self._copies = copies_folder(node_folder)
        self._modules = str(modules_folder(node_folder))
        self._own_path = list(sys.path)
        self._own_env = dict(os.environ)
        self._added: list[str] = []
        self._followed: ClientEnvironment | None = None
        self._cwd = self._blocks_cwd = self._refused = ""
        self._reloads: dict[str, int] = {}
        self._env: dict[str, str | None] = {}
        self._seen = set(sys.modules)
        self._loaded: dict[str, tuple[str, tuple[int, int] | None]] = {}
        self._block_began = time.time_ns()
        self._finder = _Finder()
        # After the hooks that must see each import, and before the search of sys.path.
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self._finder)

    def enter_folder(self, *, for_block: bool = False) -> list[str]:
        """Go to the notebook's folder, or where the last block ended. Returns any notes."""
        folder = self._blocks_cwd if for_block and os.path.isdir(self._blocks_cwd) else self._cwd
        try:
            os.chdir(folder)  # each time, since that path may lead to another folder by now
        except OSError as error:
            leave_deleted_folder()
            if folder != self._refused:
                self._refused = folder
                return [
                    f"cannot enter the notebook's folder {folder} ({error.strerror}), so relative "
                    f"paths there start from {os.getcwd()}. The option `files` ships what they need"
                ]
        return []

    def note_folder(self) -> None:
        """Call after each of the user's blocks."""
        with contextlib.suppress(OSError):
            self._blocks_cwd = os.getcwd()

    def follow(self, context: ClientEnvironment) -> None:
        """Apply the notebook's changes. What has not changed there is left alone."""
        if context is self._followed:
            return
        self._followed, process.ends, process.is_renewed = context, context.ends, context.is_renewed
        multiprocessing.current_process().authkey = context.authkey  # for a manager's proxies
        self._finder.files = {} if self._copies.exists() else context.modules
        for name, file in self._finder.files.items():
            if self._loaded.get(name, (file,))[0] != file and os.path.isfile(file):
                self._loaded[name] = (file, None)
        for name, _ in context.reloads.items() - self._reloads.items():
            if own := getattr(sys.modules.get(name), "__file__", None):
                self._loaded[name] = (self._loaded.get(name, (own,))[0], None)
        self._reloads = context.reloads
        if context.is_far:
            context = context._replace(path=[self._modules, *context.path])
        if self._copies.exists():
            here = str(self._copies)
            inside = [Path(e) for e in context.path if Path(e).is_relative_to(context.cwd)]
            moved_too = [str(self._copies / entry.relative_to(context.cwd)) for entry in inside]
            context = context._replace(cwd=here, path=[here, *moved_too, *context.path])
        sys.path[:] = [entry for entry in sys.path if entry not in self._added]
        self._added = [entry for entry in context.path if entry not in self._own_path]
        sys.path[:0] = self._added
        for name, value in context.env.items() - self._env.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        self._env = context.env
        if context.cwd != self._cwd:
            self._cwd = self._blocks_cwd = context.cwd

    def own_changes(self) -> Changes:
        """What blocks have added to the module path and the environment, and their folder."""
        known = [place for place, entry in enumerate(sys.path) if entry in self._own_path]
        added = [
            (entry, place < min(known, default=0))
            for place, entry in enumerate(sys.path)
            if entry not in (*self._own_path, *self._added)
        ]
        env = dict(os.environ.items() - self._own_env.items())
        return Changes(added, env, "" if self._blocks_cwd == self._cwd else self._blocks_cwd)

    def repeat_changes(self, changes: Changes) -> None:
        sys.path[:0] = [entry for entry, is_first in changes.path if is_first]
        sys.path += [entry for entry, is_first in changes.path if not is_first]
        os.environ.update(changes.env)
        self._blocks_cwd = changes.folder or self._blocks_cwd

    def module_data(self) -> dict[str, Any]:
        """The plain variables of the local modules that are as their files, as `module.name`."""
        self.note_imports()
        return {
            f"{module}.{name}": value
            for module, (file, version) in self._loaded.items()
            if module in sys.modules and version == file_version(file)
            for name, value in vars(sys.modules[module]).items()
            if type(value) in _DATA and not name.startswith("__")
        }

    def set_module_data(self, data: dict[str, Any]) -> None:
        """Import those modules, and give them the values that blocks had changed."""
        for full_name, value in data.items():
            module_name, _, name = full_name.rpartition(".")
            with contextlib.suppress(ImportError):  # it was loaded by its file's name
                own = vars(importlib.import_module(module_name))
                if name not in own or fingerprint(own[name]) != fingerprint(value):
                    own[name] = value

    def note_imports(self) -> None:
        """Call after each block, to learn which version of each local module it loaded."""
        if len(sys.modules) == len(self._seen):
            return
        names = list(sys.modules)
        for name in (name for name in names if name not in self._seen):
            if file := local_file(sys.modules.get(name)):
                version = file_version(file)
                edited_since = version is not None and version[0] > self._block_began
                self._loaded[name] = (file, None if edited_since else version)
        self._seen = set(names)

    def reload_edited(self) -> None:
        self._block_began = time.time_ns()
        self._finder.is_due = True
        # A module finishes loading after those it imports, so this order reloads them first.
        reloaded: set[str] = set()
        for name, (file, loaded) in self._loaded.items():
            version = file_version(file)
            is_stale = version != loaded or (reloaded and reloaded & _imported_by(file))
            if version is not None and is_stale and (module := sys.modules.get(name)):
                self._loaded[name] = (file, None)  # so that a failure is met again
                # Cached bytecode is trusted if an edit keeps the size and falls in the same second.
                with contextlib.suppress(OSError, AttributeError, TypeError):
                    os.unlink(module.__cached__)
                _reload(module)
                self._loaded[name] = (file, version)
                reloaded.add(name.rpartition(".")[2])


def leave_deleted_folder() -> None:
    """Move out of a working folder that is gone. Much fails in one, IPython's start included."""
    try:
        os.getcwd()
    except OSError:
        os.chdir(tempfile.gettempdir())


def _reload(module: ModuleType) -> None:
    name, spec = module.__name__, module.__spec__
    try:
        reload_in_place(module)
    except ImportError as error:
        if error.name not in (name, name.rpartition(".")[0]) or spec is None or spec.loader is None:
            raise
        # Its folder has left the module path, or it was loaded by its file's name.
        module.__spec__ = spec
        spec.loader.exec_module(module)


def _imported_by(file: str) -> set[str]:
    """Modules from which this one has taken names, and so may hold their old values."""
    try:
        nodes = list(ast.walk(ast.parse(Path(file).read_bytes())))
    except (OSError, SyntaxError, ValueError):
        return set()
    return {(n.module or "").rpartition(".")[2] for n in nodes if isinstance(n, ast.ImportFrom)}
