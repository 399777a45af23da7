"""Which code a process runs. Two processes can exchange code only if theirs is the same."""

import sys
from functools import cache
from pathlib import Path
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
