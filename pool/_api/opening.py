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
from pool._state.pools import PoolRecord, all_records, read_record

if TYPE_CHECKING:
    from pool._api.pool import Pool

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

    `workers` is a number, or a range such as "2:8" or (2, 8). Any key of a profile is a keyword.
    With `wait=False` this returns while the job queues. With `keep=True` the pool outlives this
    process, and `attach(name)` finds it again.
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
    _, notes, script = draft_record(PoolRequest.read(profile, workers, name, keep, options))
    for note in notes:
        say(note)
    return Text(script)


def attach(name: str) -> "Pool":
    """Take over a pool that was opened with `keep`. Its Composites come back as variables.

    A pool that another release or another Python has opened can be read and closed, but runs
    no code.
    """
    with _lock:
        if (pool := _own()) is None:
            return _attach(read_record(name), None).wait()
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
    for record in all_records() if request.keep and request.name else ():
        if record.name == request.name and record.is_open and record.line == request.line():
            say(f"The pool {record.name} is still running, so this attaches to it.")
            return _attach(record, request)
    return None


def _start(request: PoolRequest) -> "Pool":
    record, notes, _ = draft_record(request)
    for note in notes:
        say(note)
    with new_head(record) as head:
        return _adopt(head, request)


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


def _attach(record: PoolRecord, request: PoolRequest | None) -> "Pool":
    global _latest
    if not record.is_open:
        raise PoolClosedError(f"The pool {record.name} is closed. To open it again: {record.line}")
    if not record.is_here:
        raise ConfigError(f"The pool {record.name} was opened on {record.host}. Attach from there.")
    if not record.keep:
        raise ConfigError(
            f"The pool {record.name} was opened without --keep, so it belongs to its own notebook."
        )
    request = request or PoolRequest(from_plain(record.options), record.name, True, record.given)
    head = HeadConnection(record, owns=True)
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


def _leave() -> None:
    if (pool := _own()) is not None:
        if pool._session.record.keep:
            pool.detach()
        else:
            pool._session.close("its kernel or script ended")
