"""Following the notebook's folder, module path, environment and edits to local modules."""

import ast
import contextlib
import importlib
import os
import site
import sys
import sysconfig
import tempfile
import time
from pathlib import Path
from types import ModuleType

from pool._common.ipython_internals import reload_in_place
from pool._protocol.work import ClientEnvironment
from pool._worker.files import copies_folder


class _FreshListings:
    """An import hook that has Python list folders anew, once in each block or task that imports."""

    is_due = False

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if self.is_due:
            self.is_due = False
            importlib.invalidate_caches()


class EnvironmentSync:
    """Makes this worker's surroundings those of the notebook."""

    def __init__(self, node_folder: str) -> None:
        self._copies = copies_folder(node_folder)
        self._own_path = list(sys.path)
        self._added: list[str] = []
        self._followed: ClientEnvironment | None = None
        self._cwd = ""
        self._env: dict[str, str | None] = {}
        libraries = [
            sysconfig.get_path("stdlib"),
            *site.getsitepackages(),
            Path(__file__).parents[1],
        ]
        self._libraries = tuple(f"{folder}{os.sep}" for folder in libraries)
        self._seen = set(sys.modules)
        self._loaded: dict[str, tuple[str, tuple[int, int] | None]] = {}
        self._block_began = time.time_ns()
        self._finder = _FreshListings()
        sys.meta_path.insert(0, self._finder)

    def follow(self, context: ClientEnvironment) -> list[str]:
        """Apply the notebook's changes.

        Returns notes for the user. What has not changed in the notebook is left alone.
        """
        if context is self._followed:
            return []
        self._followed = context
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
        moved, self._cwd = context.cwd != self._cwd, context.cwd
        try:
            if moved:
                os.chdir(context.cwd)
        except OSError as error:
            leave_deleted_folder()
            return [
                f"cannot enter the notebook's folder {context.cwd} ({error.strerror}), so relative "
                f"paths there start from {os.getcwd()}. The option `files` ships what they need"
            ]
        return []

    def note_imports(self) -> None:
        """Call after each block, to learn which version of each local module it loaded."""
        if len(sys.modules) == len(self._seen):
            return
        names = list(sys.modules)
        for name in (name for name in names if name not in self._seen):
            # Not getattr, which would set off a lazy module.
            with contextlib.suppress(AttributeError, KeyError):
                file = object.__getattribute__(sys.modules[name], "__dict__")["__file__"]
                if self._is_local(file):
                    version = _version(file)
                    edited_since = version is not None and version[0] > self._block_began
                    self._loaded[name] = (file, None if edited_since else version)
        self._seen = set(names)

    def _is_local(self, file: object) -> bool:
        return (
            isinstance(file, str)
            and file.endswith(".py")
            and not file.startswith(self._libraries)
            and "-packages" + os.sep not in file
        )

    def reload_edited(self) -> None:
        self._block_began = time.time_ns()
        self._finder.is_due = True
        # A module finishes loading after those it imports, so this order reloads them first.
        reloaded: set[str] = set()
        for name, (file, loaded) in self._loaded.items():
            version = _version(file)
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


def _version(file: str) -> tuple[int, int] | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size
