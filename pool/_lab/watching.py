"""Links to pools' heads. Each hangs up soon after the last look: a hidden panel costs nothing."""

import itertools
import threading
import time
from collections.abc import Callable

from pool._client.control import connection_to
from pool._common.errors import PoolError
from pool._common.ranks import name_ranks
from pool._state.pools import PoolRecord
from pool._transport.sockets import Message

LINGER_SECONDS = 8.0
_PATIENCE_SECONDS = 1.0
# Older figures are not shown.
_STALE_SECONDS = 10.0
_DOCTOR_SECONDS = 60.0


class PoolObserver:
    """One pool, as seen from outside its notebook. Any thread may use it."""

    def __init__(self, record: PoolRecord) -> None:
        self.head = connection_to(record)
        # Held for a question whose answers would mix with another's.
        self.stacks_turn = threading.Lock()
        self._looked_at = self._heard_at = time.monotonic()
        self._glance: Message = {}
        self._numbers = itertools.count()
        self._awaited: dict[int, list[Message]] = {}
        self._usage: dict[int, tuple[float, Message]] = {}  # by a node's first rank
        self._usage_asked_at = -_STALE_SECONDS
        self._usage_owed: set[int] = set()
        self.head.on_queried = self._queried
        self.head.on_tick.append(self._tick)
        self.head.start()

    def keep(self) -> bool:
        """False if it has hung up, or is about to."""
        was_wanted = time.monotonic() - self._looked_at < LINGER_SECONDS - _PATIENCE_SECONDS
        if was_wanted:
            self._looked_at = time.monotonic()
        return was_wanted and not self.head.is_closed

    def _tick(self) -> None:
        if time.monotonic() - self._looked_at > LINGER_SECONDS:
            self.head.hang_up("nobody is looking")

    def wait(self, condition: Callable[[], object], seconds: float) -> bool:
        """A request that waits counts as looking."""
        deadline = time.monotonic() + seconds
        while not self.head.wait_until(condition, _PATIENCE_SECONDS):
            if not self.keep() or time.monotonic() > deadline:
                return False
        return True

    @property
    def silent_seconds(self) -> float:
        return time.monotonic() - self._heard_at

    def glance(self) -> Message:
        """The head's latest word on how long the pool has been idle, and what its owner declares.

        Empty until it first answers. The pool's state is known by then.
        """
        if answer := self.head.ask("glance", within=_PATIENCE_SECONDS):
            self._glance, self._heard_at = answer, time.monotonic()
        return self._glance

    def usage(self) -> list[Message]:
        """Each node's recent figures. A slow node is not asked again, nor waited for long."""
        if not self._usage_owed or time.monotonic() - self._usage_asked_at > _STALE_SECONDS:
            self._usage_owed, self._usage_asked_at = set(self.ready()), time.monotonic()
            self.head.tell("query", question={"about": "usage"})
            self.head.wait_until(lambda: not self._usage_owed, _PATIENCE_SECONDS)
        oldest = time.monotonic() - _STALE_SECONDS
        return [answer for when, answer in list(self._usage.values()) if when > oldest]

    def gpu_facts(self) -> list[bytes]:
        number, ranks = next(self._numbers), set(self.ready())
        replies = self._awaited[number] = []

        def silent() -> set[int]:
            return ranks.difference(*(reply["ranks"] for reply in replies))

        try:
            self.head.tell("query", question={"about": "gpus", "number": number})
            if not self.wait(lambda: not silent(), _DOCTOR_SECONDS):
                raise PoolError(f"The node of {name_ranks(silent())} did not answer. Try again.")
        finally:
            del self._awaited[number]
        for reply in replies:
            if "error" in reply:
                where = name_ranks(reply["ranks"])
                raise PoolError(f"The node of {where} could not be examined: {reply['error']}")
        return [reply["answer"] for reply in replies]

    def ready(self) -> list[int]:
        return [rank for rank, own in self.head.state["workers"].items() if own["state"] == "ready"]

    def _queried(self, reply: Message) -> None:
        if reply["question"]["about"] != "usage":
            self._awaited.get(reply["question"]["number"], []).append(reply)
            return
        if "answer" in reply:
            self._usage[reply["ranks"][0]] = time.monotonic(), reply["answer"]
        self._usage_owed = self._usage_owed.difference(reply["ranks"])


_watches: dict[tuple[str, float], PoolObserver] = {}
_lock = threading.Lock()


def watch(record: PoolRecord) -> PoolObserver:
    """Raises for a pool that is closed, or on another host."""
    key = record.name, record.opened  # a name can be used again
    with _lock:
        for closed in [key for key, old in _watches.items() if old.head.is_closed]:
            del _watches[closed]
        if key not in _watches or not _watches[key].keep():
            _watches[key] = PoolObserver(record)
        return _watches[key]
