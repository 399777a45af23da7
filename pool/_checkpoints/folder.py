"""A checkpoint's folder. `checkpoint.json` names the subfolder that holds the parts.

A new checkpoint gets a new subfolder, and that one file is replaced last. So at any moment the
folder holds a whole checkpoint, or none.
"""

import contextlib
import os
import platform
import re
import secrets
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import msgspec

from pool._common.errors import ConfigError, PoolError
from pool._version import __version__

FORMAT = 1
_MANIFEST = "checkpoint.json"
_PARTS = re.compile(r"parts-[0-9a-f]{16}")
_WRITERS = {"pool": "%pool save", "block": "spmd.checkpoint", "loop": "a loop's --checkpoint"}
# Where Slurm's sites, HTCondor and PBS give a job a folder that ends with it.
_SCRATCH_VARIABLES = ("SLURM_TMPDIR", "_CONDOR_SCRATCH_DIR", "PBS_JOBFS")

Kind = Literal["pool", "block", "loop"]
# Set on a worker: its node's folder, which is deleted with the pool.
temporary_folder = ""


def _python() -> str:
    return ".".join(platform.python_version_tuple()[:2])


def _flush_names(*folders: Path) -> None:
    for folder in folders:
        with contextlib.suppress(OSError):  # Windows and some network file systems cannot
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def require_lasting(path: Path) -> None:
    """On a worker: refuse a place that ends with the pool or its job."""
    for place in filter(None, [temporary_folder, *map(os.environ.get, _SCRATCH_VARIABLES)]):
        if path.resolve().is_relative_to(Path(place).resolve()):
            raise ConfigError(
                f"{path} is deleted when the pool ends. Give a full path, in a folder that lasts "
                "and that all the workers share."
            )


class Manifest(msgspec.Struct):
    """What a checkpoint holds. `facts` depends on its `kind`."""

    format: int
    kind: Kind
    parts: str
    facts: dict[str, Any]
    written: float = msgspec.field(default_factory=time.time)
    release: str = __version__
    python: str = msgspec.field(default_factory=_python)
    has_code: bool = False

    @property
    def when(self) -> str:
        return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(self.written))


class Folder:
    """The place for one kind of checkpoint."""

    def __init__(self, path: str | os.PathLike[str], kind: Kind) -> None:
        self.path = Path(path).expanduser().absolute()
        self._kind = kind

    def read(self) -> Manifest | None:
        """None if it holds no checkpoint. Raises ConfigError for one that is not for this use."""
        try:
            content = msgspec.json.decode((self.path / _MANIFEST).read_bytes())
            if content["format"] > FORMAT:
                raise ConfigError(
                    f"The checkpoint in {self.path} has format {content['format']}, and this "
                    f"release reads up to {FORMAT}. Upgrade jupyter-pool."
                )
            manifest = msgspec.convert(content, Manifest)
            if not _PARTS.fullmatch(manifest.parts):
                raise ValueError("it names no parts")
        except FileNotFoundError:
            return None
        except ConfigError:
            raise
        except (OSError, ValueError, TypeError, KeyError) as error:
            raise ConfigError(
                f"{self.path / _MANIFEST} is damaged, or is not jupyter-pool's ({error}). Use "
                "another folder."
            ) from None
        if manifest.kind != self._kind:
            raise ConfigError(
                f"{self.path} holds a checkpoint of {_WRITERS[manifest.kind]}, not of "
                f"{_WRITERS[self._kind]}. Use another folder."
            )
        return manifest

    def read_to_load(self) -> Manifest | None:
        """As `read`, and its parts must suit this Python."""
        if (manifest := self.read()) and manifest.has_code and manifest.python != _python():
            raise ConfigError(
                f"The checkpoint in {self.path} holds functions or classes of Python "
                f"{manifest.python}, and this is {_python()}. Restore it with that version."
            )
        return manifest

    def begin(self) -> str:
        """Make a subfolder for a new checkpoint's parts, and return its name."""
        require_lasting(self.path)
        self._remove_all_but(manifest.parts if (manifest := self.read()) else "")
        with self.writing():
            (self.path / (parts := f"parts-{secrets.token_hex(8)}")).mkdir(parents=True)
        return parts

    def require_shared(self, parts: str, host: str) -> None:
        """Check that what another worker made is here too."""
        if not (self.path / parts).is_dir():
            raise ConfigError(
                f"{host} does not share the folder {self.path} with the other workers. Give one "
                "on a shared file system."
            )

    def commit(self, parts: str, facts: dict[str, Any], *, has_code: bool = False) -> Manifest:
        """Make those parts the checkpoint, and delete the one before."""
        manifest = Manifest(FORMAT, self._kind, parts, facts, has_code=has_code)
        draft = self.path / parts / _MANIFEST
        with self.writing():
            with draft.open("wb") as file:
                file.write(msgspec.json.encode(manifest))
                file.flush()
                os.fsync(file.fileno())
            _flush_names(draft.parent, self.path)
            draft.replace(self.path / _MANIFEST)
            _flush_names(self.path)  # or a power cut could keep the deletion and undo the renaming
        self._remove_all_but(parts)
        return manifest

    def abandon(self, parts: str) -> None:
        shutil.rmtree(self.path / parts, ignore_errors=True)

    def _remove_all_but(self, parts: str) -> None:
        for other in self.path.glob("parts-*"):
            if other.name != parts and _PARTS.fullmatch(other.name):
                self.abandon(other.name)

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise PoolError(
                f"Cannot write to {self.path}: {error.strerror}. What was saved there before is "
                "whole. Make room, or use another folder."
            ) from None
