"""Facts in a file, to be diagnosed somewhere else."""

import json
import os
from pathlib import Path

import msgspec

from pool._common.errors import ConfigError
from pool._doctor.gpu.facts import GpuSnapshot

_KIND, _VERSION = "pool-doctor-facts", 1
_LARGEST = 256 << 20


def write(visit: GpuSnapshot, path: str | os.PathLike[str]) -> None:
    document = {"kind": _KIND, "version": _VERSION, "facts": msgspec.to_builtins(visit)}
    try:
        Path(path).expanduser().write_text(json.dumps(document, indent=1) + "\n")
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}. Choose another path.") from None


def read(path: str | os.PathLike[str]) -> GpuSnapshot:
    def refuse(why: str) -> ConfigError:
        return ConfigError(f"{path} {why}. Make the file with: pool doctor --save FILE")

    try:
        with Path(path).expanduser().open("rb") as file:
            document = json.loads(file.read(_LARGEST))
    except OSError as error:
        raise refuse(f"cannot be read: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise refuse(f"is not JSON, or is damaged ({error})") from None
    if not isinstance(document, dict) or document.get("kind") != _KIND:
        is_report = isinstance(document, dict) and "schema" in document
        raise refuse("holds a report, not the facts behind it" if is_report else "holds no facts")
    if document.get("version") != _VERSION:
        raise ConfigError(
            f"{path} holds facts of version {document.get('version')!r}, and this jupyter-pool "
            f"reads version {_VERSION}. Use the same release on both machines."
        )
    try:
        visit = msgspec.convert(document.get("facts"), GpuSnapshot, str_keys=True)
    except msgspec.ValidationError as error:
        raise refuse(f"is damaged ({error})") from None
    if not visit.workers:
        raise refuse("describes no process")
    return visit
