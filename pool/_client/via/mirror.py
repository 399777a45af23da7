"""Opening or finding a far pool, and the record and logs that stand for it on this computer.

With those, the `pool` command and the panel work on it as on any other, through the owner's ssh.
"""

import contextlib
import copy
import dataclasses
import re
import socket
import time
from collections.abc import Iterator
from typing import Any

from pool._client.connection import HeadConnection, Replies
from pool._client.files import list_files
from pool._client.launch import PoolRequest
from pool._client.via.link import Link
from pool._client.via.login import DEFAULT_PYTHON
from pool._common.errors import ConfigError, PoolError
from pool._config import Options, list_profiles, resolve, to_plain
from pool._config.profiles import working_folder
from pool._protocol.control import GetLogs, Logs
from pool._state.jobs import mark_closed
from pool._state.pools import PoolRecord, all_records
from pool._transport.sockets import LOOPBACK

_LOGS_EVERY_SECONDS = 2
# The far host must not write outside the pool's folder.
_LOG_NAME = re.compile(r"(job-\d+/)?[\w-]+\.\w+")


def python_on(host: str, given: str | None) -> str:
    """The Python that was given, or else last used there, or that a profile names for that host."""
    known = [r.options for r in reversed(all_records()) if r.is_mirror]
    for profile in list_profiles() if given is None else ():
        with contextlib.suppress(ConfigError):
            known.append(to_plain(resolve(profile.name, None, {})))
    found = (options["python"] for options in known if options.get("via") == host)
    return given or next(filter(None, found), DEFAULT_PYTHON)


@contextlib.contextmanager
def linked(host: str, python: str | None) -> Iterator[Link]:
    """A link that is closed at the end, unless a connection has taken it over."""
    link = Link(host, python_on(host, python))
    try:
        yield link
    finally:
        if not link.is_taken:
            link.close()


def for_bridge(options: Options) -> dict[str, Any]:
    is_known = options.profile in (profile.name for profile in list_profiles())
    return to_plain(options) | {"is_known": is_known}


def draft(link: Link, request: PoolRequest) -> tuple[list[str], str]:
    """As `draft_record`, on the far side: the notes and the job script."""
    link.require_same_release()
    list_files(request.options.files, str(working_folder()))
    asked = request.name, request.keep, request.line(), request.plain_flags()
    notes, script = link.call("draft", for_bridge(request.options), *asked)
    return notes, script


def read_far_record(content: dict[str, Any]) -> PoolRecord:
    names = {field.name for field in dataclasses.fields(PoolRecord)}
    return PoolRecord(**{name: value for name, value in content.items() if name in names})


def start(link: Link, request: PoolRequest) -> HeadConnection:
    """Start the pool that was drafted, and `connect` to it."""
    if request.name in [record.name for record in all_records() if record.is_open]:
        raise ConfigError(f"A pool named {request.name} exists already. Choose another name.")
    return connect(link, read_far_record(link.call("start")), request.options.files)


def connect(link: Link, far: PoolRecord, files: tuple[str, ...] = ()) -> HeadConnection:
    """A connection that owns that pool, and is not started yet. It takes over the link."""
    _require_free_name(far, link.host)
    link.call("choose", far.name)
    options = far.options | {"via": link.host, "python": link.python, "files": list(files)}
    own = {"host": socket.gethostname(), "listen": LOOPBACK, "port": link.open_port()}
    record = dataclasses.replace(far, options=options, is_mirror=True, **own)  # type: ignore[arg-type]
    record.create_folder()
    record.claim()
    head = HeadConnection(record, owns=True)
    _Mirror(head, link)
    return head


def _require_free_name(far: PoolRecord, host: str) -> None:
    """Refuse a pool whose mirror would take the place of an open record."""
    for own in all_records():
        if own.name != far.name or not own.is_open:
            continue
        if own.keys == far.keys and own.is_mirror:
            raise ConfigError(
                f"Another notebook or script on this computer is using the pool {far.name}. Shut "
                "its kernel down, or run pool.current().detach() there."
            )
        raise ConfigError(
            f"This computer already has the record of an open pool named {far.name}, so it cannot "
            f"keep one for the pool on {host}. Set POOL_STATE_DIR to another folder here, and try "
            "again."
        )


class _Mirror:
    """Keeps the record and the logs here up to date, until the connection ends."""

    def __init__(self, head: HeadConnection, link: Link) -> None:
        self._head = head
        self._link = link
        self._offsets: dict[str, int] = {}
        self._asked: Replies | None = None
        self._asked_at = 0.0
        self._saved = copy.deepcopy(head.record)
        link.is_taken = True
        link.stay_up(head.record.name, head.hear_of_end)
        head.link, head.refresh_logs = link, self._refresh
        head.on_tick.append(self._tick)
        head.on_status.append(self._status_changed)

    def _tick(self) -> None:
        self._store()
        if self._asked is None and time.monotonic() > self._asked_at + _LOGS_EVERY_SECONDS:
            self._ask()

    def _ask(self) -> None:
        if self._asked is None:
            self._asked = self._head.ask(GetLogs(dict(self._offsets)))
            self._asked_at = time.monotonic()

    def _store(self) -> None:
        if self._asked and isinstance(reply := self._asked[0], Logs):
            self._append(reply.files)
            self._asked = None

    def _append(self, files: dict[str, Any]) -> None:
        for name, (size, news) in files.items():
            self._offsets[name] = size
            if not _LOG_NAME.fullmatch(name):
                continue
            path = self._head.record.folder / name
            with contextlib.suppress(OSError):
                path.parent.mkdir(exist_ok=True)
                with path.open("ab") as log:
                    log.write(news.encode() if isinstance(news, str) else news)

    def _refresh(self) -> None:
        for _ in range(1 + (self._asked is not None)):  # one that is under way may be too early
            self._head.call(self._ask)
            self._head.wait_until(
                lambda: self._asked is None or self._asked or self._head.is_silent
            )
            self._head.call(self._store)

    def _status_changed(self) -> None:
        record, ending = self._head.record, self._head.status.ending
        with contextlib.suppress(OSError, PoolError):
            if self._head.is_closed and ending:
                record.ending = ending.reason
                with contextlib.closing(self._link):
                    mark_closed(record)
                    if not self._head.is_silent:
                        self._append(self._link.call("logs", record.name, self._offsets))
            elif record != self._saved:
                self._saved = copy.deepcopy(record)
                record.save()
