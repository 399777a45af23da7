"""Which code a process runs, and keeping a long-lived process on that code.

Two processes can exchange code only if theirs is the same. Much of the package is imported on first
use, so after an upgrade in place a kept pool would mix two releases unless it is pinned.
"""

import sys
from functools import cache
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType
from typing import NamedTuple

import xxhash

from pool._version import __version__


class Release(NamedTuple):
    """A version of this package, its exact source, and the Python that runs it."""

    version: str
    python: str  # such as 3.11, or empty if unknown
    source: str  # a digest, since development versions share a number

    def __str__(self) -> str:
        build = f" (build {self.source})" if self.source and ".dev" in self.version else ""
        python = f" on Python {self.python}" if self.python else ""
        return f"jupyter-pool {self.version}{build}{python}"


def own_release(*, with_source: bool = True) -> Release:
    python = "{}.{}".format(*sys.version_info)
    return Release(__version__, python, _source_digest() if with_source else "")


@cache
def _source_digest() -> str:
    digest = xxhash.xxh32()
    for path in sorted(Path(__file__).parents[1].rglob("*.py"), key=Path.as_posix):
        digest.update(path.read_bytes())
    return digest.hexdigest()


class _Loader(SourceFileLoader):
    """Loads a module from the source that was read at the start."""

    source: bytes

    def get_code(self, fullname: str) -> CodeType | None:
        path = Path(self.path)
        if path.is_file() and path.read_bytes() == self.source:
            return super().get_code(fullname)  # its cached bytecode is far quicker
        return compile(self.source, self.path, "exec", dont_inherit=True)


class _Finder:
    """Finds this package's modules among that source."""

    def __init__(self) -> None:
        package = Path(__file__).parents[1]
        self._loaders: dict[str, _Loader] = {}
        for path in package.rglob("*.py"):
            parts = path.relative_to(package.parent).with_suffix("").parts
            name = ".".join(parts).removesuffix(".__init__")
            self._loaders[name] = loader = _Loader(name, str(path))
            loader.source = path.read_bytes()

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if loader := self._loaders.get(name):
            return spec_from_file_location(name, loader.path, loader=loader)
        if name.startswith("pool."):
            raise ModuleNotFoundError(
                f"This kept pool runs jupyter-pool {__version__}, which has no {name}. Read the "
                "results that you need, close it, and open a new one.",
                name=name,
            )
        return None


@cache  # a forked worker has its parent's
def pin_release() -> None:
    sys.meta_path.insert(0, _Finder())
