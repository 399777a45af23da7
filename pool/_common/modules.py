"""Telling the user's own modules from installed ones, and one version of a file from the next."""

import functools
import os
import site
import sysconfig
from pathlib import Path


@functools.cache
def _libraries() -> tuple[str, ...]:
    own = Path(__file__).parents[1]
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), own, own.with_name("magics")]
    return tuple(f"{folder}{os.sep}" for folder in folders)


def is_local(path: str) -> bool:
    """Whether a path lies outside the folders of installed code."""
    return not (path.startswith(_libraries()) or f"-packages{os.sep}" in path)


def local_file(module: object) -> str | None:
    """The source file of a module that the user may edit."""
    try:
        # Not getattr, which would set off a lazy module.
        file = object.__getattribute__(module, "__dict__")["__file__"]
    except (AttributeError, KeyError):
        return None
    if not (isinstance(file, str) and file.endswith(".py")):
        return None
    return file if is_local(file) else None


def file_version(file: str) -> tuple[int, int] | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size
