"""Opening a pool or attaching to one. A process has at most one open pool."""

import atexit
import os
import threading
from typing import TYPE_CHECKING, Any

from pool._client.connection import HeadConnection
from pool._client.launch import RUN_VARIABLE, PoolRequest, WorkerCount, draft_record, new_head
from pool._client.output import say
from pool._common.errors import ConfigError, PoolClosedError, PoolError
from pool._common.ranks import plural
from pool._common.tables import Text
from pool._config import from_plain
from pool._config.table import read_settings
from pool._state.pools import PoolRecord, all_records, read_record

if TYPE_CHECKING:
    from pool._api.pool import Pool
    from pool._client.via.link import Link

_latest: "Pool | None" = None
_lock = threading.RLock()


def current(*, create: bool = False, closed: bool = False) -> "Pool | None":
    """The open pool, or None. With `closed`, the last pool even if it has closed, for its logs.

    With `create`, the default profile is opened if there is no pool. If the last pool ended by
    itself, the reason is raised instead, so that work meant for a cluster does not run here.
    """
    if _latest is not None and (closed or _latest.state != "closed"):
        return _latest
    if not create:
        return None
    if _latest is not None and not _latest._session.was_closed_here:
        _latest._session.control.raise_if_ended()
    pool = open()
    say(f"No pool was open, so the default was opened: {plural(pool.size, 'worker')}.")
    return pool


def open(
    profile: str | None = None,
    workers: WorkerCount = None,
    *,
    wait: bool = True,
    name: str | None = None,
    keep: bool = False,
    **options: Any,
) -> "Pool":
    """Start workers and return their `Pool`.

        p = pool.open("local", 4)
        p = pool.open("cluster", 8, gpus_per_worker=1, time="2h")

    `profile` is "local" (the default), "cluster", a scheduler's name or a profile of pool.toml.
    `workers` is a number, or a range such as "2:8" or (2, 8). Any key of a profile is a keyword,
    such as `cores_per_worker`, `memory_per_worker`, `queue`, `account`, `seed` and `via`.
    `%pool open --help` lists them all.

    With `wait=False` this returns while the job queues. With `keep=True` the pool outlives this
    process, and `attach(name)` finds it again. The same call again returns the open pool.
    """
    if os.environ.get(RUN_VARIABLE):
        from pool._api.run_overrides import read_request

        request = read_request(profile, workers, name, keep, options)
    else:
        request = PoolRequest.read(profile, workers, name, keep, options)
    with _lock:
        pool = _reuse(request) or _start(request)
    return pool.wait() if wait else pool


def job_script(
    profile: str | None = None,
    workers: WorkerCount = None,
    *,
    name: str | None = None,
    keep: bool = False,
    **options: Any,
) -> str:
    """The script that `open` would submit. Nothing is started."""
    request = PoolRequest.read(profile, workers, name, keep, options)
    if request.options.via:
        from pool._client.via import mirror

        with mirror.linked(request.options.via, request.options.python) as link:
            notes, script = mirror.draft(link, request)
    else:
        _, notes, script = draft_record(request)
    for note in notes:
        say(note)
    return Text(script)


def attach(name: str, via: str | None = None, *, python: str | None = None) -> "Pool":
    """Take over a pool that was opened with `keep`. Its Composites and arrays come back.

    A pool that another release or another Python has opened can be read and closed, but runs
    no code. With `via`, the pool is on that host, and `python` is the one with this package there.
    """
    with _lock:
        if (pool := _own()) is None:
            if via is None:
                return _attach(read_record(name), None).wait()
            from pool._client.via import mirror

            with mirror.linked(read_settings({"via": via})["via"], python) as link:
                return _attach(mirror.read_far_record(link.call("find", name)), None, link).wait()
    if pool.name != name:
        raise _one_at_a_time(pool)
    say(f"Already attached to {name}.")
    return pool


def _own() -> "Pool | None":
    """The pool of this process. A forked child sees its parent's, which does not count."""
    pool = current()
    return None if pool is None or pool._session.head.is_inherited else pool


def _one_at_a_time(pool: "Pool") -> PoolError:
    return ConfigError(
        f"A pool is open already ({pool._session.record.line}). Close it first, with %pool close "
        "or pool.current().close(); its workers' variables go with it."
    )


def _reuse(request: PoolRequest) -> "Pool | None":
    if (pool := _own()) is not None:
        if request != pool._session.request and request.line() != pool._session.record.line:
            raise _one_at_a_time(pool)
        say("This pool is open already, and is kept as it is. %pool restart gives fresh workers.")
        return pool
    for record in (
        all_records() if request.keep and request.name and not request.options.via else ()
    ):
        if record.name == request.name and record.is_open and record.line == request.line():
            say(f"The pool {record.name} is still running, so this attaches to it.")
            return _attach(record, request)
    return None


def _start(request: PoolRequest) -> "Pool":
    if request.options.via:
        return _start_far(request, request.options.via)
    record, notes, _ = draft_record(request)
    for note in notes:
        say(note)
    with new_head(record) as head:
        return _adopt(head, request)


def _start_far(request: PoolRequest, host: str) -> "Pool":
    from pool._client.via import mirror

    with mirror.linked(host, request.options.python) as link:
        for found in link.call("open_pools") if request.keep and request.name else ():
            if (found["name"], found["line"]) == (request.name, request.line()):
                say(f"The pool {request.name} is still running, so this attaches to it.")
                return _attach(
                    mirror.read_far_record(link.call("find", request.name)), request, link
                )
        for note in mirror.draft(link, request)[0]:
            say(note)
        return _adopt(mirror.start(link, request), request)


def _adopt(head: HeadConnection, request: PoolRequest) -> "Pool":
    global _latest
    from pool._api.pool import new_pool  # NumPy loads here, while the head starts

    if os.environ.get(RUN_VARIABLE):
        from pool._api.run_overrides import announce

        announce(head.record)
    _latest = new_pool(head, request)
    # Registered anew, so that it runs before the handlers of whatever was imported since.
    atexit.unregister(_leave)
    atexit.register(_leave)
    return _latest


def _attach(record: PoolRecord, request: PoolRequest | None, link: "Link | None" = None) -> "Pool":
    global _latest
    if record.is_mirror:
        raise ConfigError(f"That pool is on another host. Add: --via {record.options['via']}")
    if link.call("choose", record.name) if link else not record.is_open:
        raise PoolClosedError(f"The pool {record.name} is closed. To open it again: {record.line}")
    if not record.keep:
        raise ConfigError(
            f"The pool {record.name} was opened without --keep, so it belongs to its own notebook."
        )
    request = request or PoolRequest(from_plain(record.options), record.name, True, record.given)
    head = _connect(record, request, link)
    pool = _adopt(head, request)
    try:
        head.wait_until(lambda: head.welcome)
        if head.welcome and head.welcome.refused:
            raise ConfigError(
                f"Another notebook or script is using the pool {record.name}. Shut its kernel "
                "down, or run pool.current().detach() there."
            )
        pool.wait()._session.restore_composites()
    except BaseException:
        # An owner that has not taken the Composites over would report that there are none.
        if not head.is_closed:
            _latest = None
            pool._session.leave()
        raise
    return pool


def _connect(record: PoolRecord, request: PoolRequest, link: "Link | None") -> HeadConnection:
    if link is not None:
        from pool._client.via import mirror

        link.require_same_release()
        return mirror.connect(link, record, request.options.files)
    try:
        return HeadConnection(record, owns=True)
    except ConnectionRefusedError:
        raise ConfigError(
            f"The pool {record.name} was opened on {record.host}, which does not answer from here. "
            f"Attach from there, or add: --via {record.host}"
        ) from None


def _leave() -> None:
    if (pool := _own()) is not None:
        if pool._session.record.keep:
            pool.detach()
        else:
            pool._session.close("its kernel or script ended")
