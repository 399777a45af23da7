"""Pools on disk: one private folder each, with its record, its ticket and its logs."""

import contextlib
import json
import os
import re
import secrets
import shutil
import socket
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs
import psutil

from pool._common.errors import ConfigError, PoolError, StartError
from pool._common.ipython_internals import own_kernel_id
from pool._common.processes import is_alive
from pool._state.release import Release
from pool._transport.addresses import knock
from pool._transport.sockets import LOOPBACK

# Format 2 adds `release`, and has `jobs` for format 1's `job_id`.
# Its number also keeps 0.1 from attaching a pool that it cannot run.
FORMAT = 2
_KEEP_CLOSED_SECONDS = 7 * 24 * 3600


def pools_folder() -> Path:
    state = os.environ.get("POOL_STATE_DIR") or platformdirs.user_state_dir("jupyter-pool")
    return Path(state).expanduser().absolute() / "pools"


def write_private(path: Path, content: object) -> None:
    """Replace a file. Readers see the old content or the new, and other users see neither."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    with open(draft, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        json.dump(content, file)
    draft.replace(path)


class Owner(NamedTuple):
    """The process that uses a pool now."""

    pid: int
    since: float
    kernel: str | None  # the id by which a Jupyter server knows it


@dataclass
class PoolRecord:
    """All that another process needs to find a pool, and to end it if its head has died."""

    name: str
    line: str  # the `%pool open` line that asks for this pool
    given: dict[str, Any]  # the options in that line
    options: dict[str, Any]
    keep: bool
    cwd: str
    python: str
    keys: list[str] = field(repr=False)
    listen: str
    addresses: list[str]
    host: str = field(default_factory=socket.gethostname)
    opened: float = field(default_factory=time.time)
    pid: int = 0
    port: int = 0
    jobs: list[str] = field(default_factory=list)  # the scheduler's ids, oldest first
    closed: bool = False
    ending: str = ""  # why it closed, if its head lived to say
    leftover: str = ""  # why its job could not be cancelled, until it is
    release: list[str] | None = None  # the fields of a `Release`; the source's only if it is kept
    format: int = FORMAT
    # It stands here for a pool that is reached by ssh. `port` leads there while its owner lives.
    is_mirror: bool = False
    ended_jobs: list[int] = field(default_factory=list)  # their numbers, which are places in `jobs`
    size: int = 0  # once it is open
    renewals: int = 0  # how many are left

    @property
    def workers(self) -> int:
        """How many it has, or is to have."""
        return self.size or int((self.options.get("workers") or {}).get("minimum", 0))

    @property
    def living_jobs(self) -> dict[int, str]:
        """The ids of the jobs that it has not let go of, by their numbers."""
        return {n: job for n, job in enumerate(self.jobs) if n not in self.ended_jobs}

    def note_staffing(self, size: int, renewals: int) -> bool:
        """Whether that is news."""
        size = size or self.workers
        before, self.size, self.renewals = (self.workers, self.renewals), size, renewals
        return before != (size, renewals)

    def note_jobs(self, living: Mapping[int, str]) -> None:
        """Make those its `living_jobs`."""
        known = dict(enumerate(self.jobs)) | dict(living)
        self.jobs = [known.get(number, "") for number in range(max(known, default=-1) + 1)]
        self.ended_jobs = [number for number in range(len(self.jobs)) if number not in living]

    @property
    def opened_by(self) -> Release:
        return Release(*self.release) if self.release else Release("0.1", "", "")

    @property
    def folder(self) -> Path:
        state = None if self.is_mirror else self.options.get("state_dir")
        return (Path(state, "pools") if state else pools_folder()) / self.name

    @property
    def is_here(self) -> bool:
        return self.host == socket.gethostname()

    def head_address(self) -> str:
        """Where the head listens, as seen from this host, which may be another login node."""
        if self.is_here:
            return LOOPBACK if self.listen == "0.0.0.0" else self.listen
        for address in (own for own in self.addresses if own != LOOPBACK):
            with contextlib.suppress(OSError):
                knock(address, self.port, 3)
                return address
        raise ConnectionRefusedError(f"{self.host} cannot be reached from here")

    def head(self) -> psutil.Process | None:
        """The pool's head process, if it still runs on this host."""
        try:
            process = psutil.Process(self.pid)
            ours = self.is_here and process.cmdline()[-2:] == ["pool._head", self.name]
        except psutil.Error:
            return None
        return process if ours else None

    @property
    def is_open(self) -> bool:
        """Whether its head still runs.

        A pool on another host cannot be checked from here, so its record is believed.
        """
        if self.is_mirror:
            return not self.closed and self.owner() is not None
        return not self.closed and (not self.is_here or self.head() is not None)

    def save(self) -> None:
        content = asdict(self)
        if self.format == 1:
            content["job_id"] = next(iter(self.jobs), None)
        write_private(self.folder / "record.json", content)

    def save_if_deleted(self) -> None:
        """For the head. Without its record, nobody could find the pool to close it."""
        with contextlib.suppress(OSError):
            if not (self.folder / "record.json").exists():
                self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self.folder.mkdir(mode=0o700, exist_ok=True)
                self.save()

    # The owner changes while the head keeps the record, so it has a file of its own.

    def claim(self) -> None:
        owner = Owner(os.getpid(), time.time(), own_kernel_id())
        with contextlib.suppress(OSError):  # only onlookers need it
            write_private(self.folder / "owner.json", owner._asdict())
            if owner.kernel and (notebook := os.environ.get("JPY_SESSION_NAME")):
                # This one stays, so that the panel can tell a notebook how its pool ended.
                write_private(self.folder / f"kernel-{owner.kernel}.json", notebook)

    def disclaim(self) -> None:
        with contextlib.suppress(OSError):
            if (owner := self.owner()) and owner.pid == os.getpid():
                (self.folder / "owner.json").unlink()

    def owner(self) -> Owner | None:
        """The process that uses it.

        None for a pool that nobody uses, and for one on another host.
        """
        try:
            content = json.loads((self.folder / "owner.json").read_text())
            owner = Owner(*(content[name] for name in Owner._fields))
            process = psutil.Process(owner.pid)
            # A younger process has only inherited the number. The margin is for the clock's steps.
            is_same = process.create_time() < owner.since + 60
        except (OSError, ValueError, KeyError, TypeError, psutil.Error):
            return None
        return owner if self.is_here and is_same and is_alive(process) else None

    def create_folder(self) -> None:
        try:
            self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            for old in all_records():
                with contextlib.suppress(FileNotFoundError):  # another `open` has just removed it
                    expired = time.time() - old.folder.stat().st_mtime > _KEEP_CLOSED_SECONDS
                    if (expired or old.name == self.name) and not (old.is_open or old.leftover):
                        shutil.rmtree(old.folder, ignore_errors=True)
            with contextlib.suppress(OSError):  # left by an open that could write no record
                if time.time() - self.folder.stat().st_mtime > 10 and not any(
                    self.folder.glob("[!.]*")
                ):
                    shutil.rmtree(self.folder)
            self.folder.mkdir(mode=0o700)
            try:
                self.save()
            except BaseException:
                shutil.rmtree(self.folder, ignore_errors=True)
                raise
            if self.folder != (usual := pools_folder() / self.name):  # where others look for it
                with contextlib.suppress(OSError):
                    usual.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                    if usual.is_symlink() and not usual.exists():
                        usual.unlink()
                    if usual.resolve() != self.folder.resolve():
                        usual.symlink_to(self.folder)
        except FileExistsError:
            raise ConfigError(
                f"A pool named {self.name} exists already. Use it with `%pool attach {self.name}`, "
                f"end it with `pool close {self.name}`, or choose another name."
            ) from None
        except OSError as error:
            raise StartError(
                f"Cannot keep the pool's files in {self.folder.parent}: {error.strerror}. "
                "Set POOL_STATE_DIR to a folder that you can write and the workers can read."
            ) from None


def choose_name(name: str | None) -> str:
    if name is None:
        return f"pool-{secrets.token_hex(3)}"
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", name):
        raise ConfigError(
            f"{name!r} cannot name a pool. Use up to 64 letters, digits, dots, dashes and "
            "underscores, beginning with a letter or a digit."
        )
    return name


def read_record(name: str) -> PoolRecord:
    path = pools_folder() / choose_name(name) / "record.json"
    try:
        content = json.loads(path.read_text())
        if content["format"] > FORMAT:
            raise PoolError(
                f"The pool {name} was opened by a newer jupyter-pool. Upgrade this one."
            )
        if content["format"] == 1:
            content["jobs"] = [job] if (job := content.get("job_id")) else []
        return PoolRecord(
            **{f.name: content[f.name] for f in fields(PoolRecord) if f.name in content}
        )
    except FileNotFoundError:
        raise ConfigError(f"There is no pool named {name}. `%pool list` shows yours.") from None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise PoolError(f"{path} is damaged ({error!r}). Delete its folder.") from None


def all_records() -> list[PoolRecord]:
    """Every readable record, open or closed, oldest first."""
    records = []
    for path in pools_folder().glob("*/record.json"):
        try:
            records.append(read_record(path.parent.name))
        except PoolError:
            continue
    return sorted(records, key=lambda record: record.opened)
