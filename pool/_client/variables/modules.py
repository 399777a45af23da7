"""The notebook's own modules: where each came from, and whether it was reloaded or edited since."""

import contextlib
import os
import struct
import sys
import time
from collections import Counter
from importlib.machinery import SourceFileLoader
from typing import Any, NamedTuple

from pool._client.output import running_shell
from pool._common.errors import warn
from pool._common.modules import file_version, local_file

# Looking for edits may take this share of the time between calls.
_SHARE = 0.01


class _Loaded(NamedTuple):
    """A local module, as the notebook has run it."""

    file: str
    version: tuple[int, int] | None  # None: the file had been edited since


class LocalModules:
    """Follows the notebook's imports. It is an import hook that finds nothing."""

    def __init__(self) -> None:
        # Replaced when they change, and never changed.
        self.files: dict[str, str] = {}  # of the top-level ones
        self.reloads: dict[str, int] = {}
        self._loaded: dict[str, _Loaded] = {}
        self._seen: set[str] = set()
        self._reloaded: list[str] = []
        self._has_news = True
        self._next_look = 0.0

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        self._has_news = True
        is_again = target is not None or (name in self._loaded and name not in sys.modules)
        if is_again and name.partition(".")[0] not in {*sys.stdlib_module_names, "pool"}:
            self._reloaded.append(name)

    def look(self) -> None:
        """Take note of imports and reloads, and warn of a module that only the workers reload."""
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
        if self._has_news or len(sys.modules) != len(self._seen):
            self._note_imports()
        if (began := time.perf_counter()) > self._next_look:
            self._warn_of_edits()
            self._next_look = began + (time.perf_counter() - began) / _SHARE

    def _note_imports(self) -> None:
        reloaded, self._reloaded, self._has_news = self._reloaded, [], False
        modules = dict(sys.modules)
        for name in {*(modules.keys() - self._seen), *reloaded} - {"__main__", "__mp_main__"}:
            if file := local_file(modules.get(name)):
                is_current = name in reloaded or not _was_edited(modules[name], file)
                self._loaded[name] = _Loaded(file, file_version(file) if is_current else None)
        self._seen = set(modules)
        tops = (name for name in self._loaded if "." not in name and name in modules)
        self.files = {name: os.path.abspath(self._loaded[name].file) for name in tops}
        self.reloads = dict(Counter(self.reloads) + Counter(reloaded))

    def _warn_of_edits(self) -> None:
        for name, (file, loaded) in list(self._loaded.items()):
            if (version := file_version(file)) not in (loaded, None) and name in sys.modules:
                self._loaded[name] = _Loaded(file, version)
                if not _reloads_by_itself():
                    warn(
                        f"{file} was edited after the notebook imported it. The workers run the "
                        "new code, and the notebook the old until you run: import importlib, "
                        f"{name}; importlib.reload({name})",
                        "pool",
                    )


def _reloads_by_itself() -> bool:
    shell = running_shell()
    return shell is not None and any("autoreload" in n for n in shell.extension_manager.loaded)


def _was_edited(module: Any, file: str) -> bool:
    """Whether the file differs from what its cached bytecode was made of, at the import."""
    if type(getattr(module, "__loader__", None)) is not SourceFileLoader:
        return False
    with contextlib.suppress(OSError, AttributeError, TypeError, struct.error):
        with open(module.__cached__, "rb") as cached:
            _, flags, *made_of = struct.unpack("<4I", cached.read(16))
        status = os.stat(file)
        is_kept_current = (
            not flags and not sys.dont_write_bytecode and os.access(cached.name, os.W_OK)
        )
        return is_kept_current and made_of != [int(status.st_mtime) % 2**32, status.st_size]
    return False


local_modules = LocalModules()
