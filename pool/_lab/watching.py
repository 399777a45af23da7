"""Connections to pools' heads. Each hangs up soon after the last look: a hidden panel is free."""

import math
import threading
import time
from collections.abc import Collection

from pool._client.connection import HeadConnection, Replies
from pool._client.control import Control
from pool._common.errors import PoolError
from pool._common.frames import Frame
from pool._common.ranks import name_ranks
from pool._common.timeouts import TICK_SECONDS
from pool._protocol.control import (
    Activity,
    GetActivity,
    GetGpuFacts,
    GetStacks,
    GetUsage,
    GpuFacts,
    NodeReply,
    Stacks,
    Usage,
)
from pool._state.pools import PoolRecord

LINGER_SECONDS = 8.0
# A pool in use says so at every tick.
BUSY_SECONDS = 3 * TICK_SECONDS
_PATIENCE_SECONDS = 1.0
# Older figures are not shown.
_STALE_SECONDS = 10.0
_DOCTOR_SECONDS = 60.0
_STACKS_SECONDS = 3.0
_STUCK_AGAIN_SECONDS = 5.0


class PoolObserver:
    """One pool, as seen from outside its notebook. Any thread may use it."""

    def __init__(self, record: PoolRecord) -> None:
        self.head = HeadConnection(record, owns=False)
        self._looked_at = self._heard_at = time.monotonic()
        self._activity: Activity | None = None
        self._usage: dict[int, tuple[float, Usage]] = {}  # by a node's first rank
        self._usage_asked: tuple[float, list[int], Replies] = (-_STALE_SECONDS, [], Replies())
        self._examined_at = -math.inf
        self._running: dict[str, bool | None] = {}  # by identity; None if its node did not say
        self.head.on_tick.append(self._tick)
        self.head.start()

    def keep(self) -> bool:
        """Put off hanging up. False if it is too late."""
        was_wanted = time.monotonic() - self._looked_at < LINGER_SECONDS - _PATIENCE_SECONDS
        if was_wanted:
            self._looked_at = time.monotonic()
        return was_wanted and not self.head.is_closed

    def _tick(self) -> None:
        if self.head.has_waiters:
            self._looked_at = time.monotonic()
        elif time.monotonic() - self._looked_at > LINGER_SECONDS:
            self.head.hang_up("nobody is looking")

    @property
    def silent_seconds(self) -> float:
        return time.monotonic() - self._heard_at

    def activity(self, seconds: float = _PATIENCE_SECONDS) -> Activity | None:
        """The head's latest word on the pool's use. Once there is one, the status is known too."""
        if reply := self.head.request(GetActivity(), Activity, seconds):
            self._activity, self._heard_at = reply, time.monotonic()
        return self._activity

    def stuck(self, activity: Activity, *, afresh: bool = False) -> Collection[int]:
        """The ranks that still run code which was meant to stop.

        An owner knows them. Without one, the workers' stacks tell. Taking a stack signals the
        worker, so one that was idle is not asked again until the pool has been used.
        """
        if self.head.record.owner() or activity.idle < BUSY_SECONDS:
            return activity.stuck
        age = time.monotonic() - self._examined_at
        if age > activity.idle:
            self._running = {}
        ready = {own.identity: r for r, own in self.head.status.workers.items() if own.is_ready}
        suspects = {name: r for name, r in ready.items() if self._running.get(name) is not False}
        if suspects and (afresh or not self._running or age > _STUCK_AGAIN_SECONDS):
            self._examined_at = time.monotonic()
            request = GetStacks(ranks=list(suspects.values()))
            replies = self.head.request_nodes(request, Stacks, _STACKS_SECONDS)
            stacks = {rank: own for reply in replies for rank, own in reply.stacks.items()}
            self._running |= {name: _runs_users_code(stacks.get(r)) for name, r in suspects.items()}
        return [rank for name, rank in suspects.items() if self._running.get(name)]

    def usage(self) -> list[Usage]:
        """Each node's recent figures. A slow node is not asked again, nor waited for long."""
        asked_at, ranks, replies = self._usage_asked
        self._note_usage()
        if not replies.silent(ranks) or time.monotonic() - asked_at > _STALE_SECONDS:
            ranks = self.ready()
            replies = self.head.ask(GetUsage(ranks=ranks))
            self._usage_asked = time.monotonic(), ranks, replies
            self.head.wait_until(lambda: not replies.silent(ranks), _PATIENCE_SECONDS)
            self._note_usage()
        oldest = time.monotonic() - _STALE_SECONDS
        return [usage for when, usage in list(self._usage.values()) if when > oldest]

    def _note_usage(self) -> None:
        asked_at, _, replies = self._usage_asked
        self._usage |= {r.ranks[0]: (asked_at, r) for r in replies if isinstance(r, Usage)}

    def gpu_facts(self) -> list[bytes]:
        ranks = self.ready()
        replies = self.head.request_nodes(GetGpuFacts(ranks=ranks), NodeReply, _DOCTOR_SECONDS)
        if silent := Replies(replies).silent(ranks):
            raise PoolError(f"The node of {name_ranks(silent)} did not answer. Try again.")
        for reply in replies:
            if reply.error:
                where = name_ranks(reply.ranks)
                raise PoolError(f"The node of {where} could not be examined: {reply.error}")
        return [reply.facts for reply in replies if isinstance(reply, GpuFacts)]

    def ready(self) -> list[int]:
        return [rank for rank, worker in self.head.status.workers.items() if worker.is_ready]


def _runs_users_code(stack: list[tuple[str, int, str, str]] | None) -> bool | None:
    return any(Frame(*frame).function == "run_users_code" for frame in stack) if stack else None


_observers: dict[tuple[str, float], PoolObserver] = {}
_lock = threading.Lock()


def watch(record: PoolRecord) -> PoolObserver:
    """The observer of a pool that is open on this host. It is shared, and kept for a while."""
    key = record.name, record.opened  # a name can be used again
    with _lock:
        for closed in [key for key, old in _observers.items() if old.head.is_closed]:
            del _observers[closed]
        if key not in _observers or not _observers[key].keep():
            _observers[key] = PoolObserver(record)
        return _observers[key]


def control(record: PoolRecord) -> Control:
    """The control of any pool, through its observer if it can have one."""
    return Control(record, watch(record).head if record.is_open and record.is_here else None)
