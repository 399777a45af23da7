"""The debugger's prompt in the notebook, for the workers that have stopped."""

import concurrent.futures
import contextlib
import re
import threading
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pool._client.output import BetweenBlocks, say
from pool._client.workers import Workers
from pool._common.errors import ConfigError, interruption
from pool._common.ipython_internals import has_keyboard
from pool._common.ranks import name_ranks, sentence
from pool._protocol.control import Abort
from pool._protocol.debug import PROMPT, RESUMED, Prompt
from pool._protocol.work import FIRST_TASK_ID, Command

QUIT = ("q", "quit", "exit", "EOF")
CONTINUE = ("c", "cont", "continue")
_SWITCH = re.compile(r"rank\s+(\d+)")
# Ranks that reach one breakpoint together get this long to say so.
_GATHER_SECONDS = 0.2
# A step that takes longer may be waiting for another stopped rank, which then gets the prompt.
_STEP_SECONDS = 3
_UNATTENDED_SECONDS = 1


@dataclass
class Stop:
    """A worker that waits for a command."""

    identity: str
    work: int
    unread: str
    prompt: str
    since: float | None = field(default_factory=time.monotonic)  # None once the user knows of it


def rank_named(line: str) -> int | None:
    """The rank that a `rank N` command switches to."""
    return int(found[1]) if (found := _SWITCH.fullmatch(line)) else None


class Prompts:
    """Knows which workers have stopped, and carries the user's commands to them."""

    def __init__(self, workers: Workers, between_blocks: BetweenBlocks) -> None:
        self._workers = workers
        self._flush_printer = partial(between_blocks.flush, at_once=True)
        self._head = workers.head
        self._stops: dict[int, Stop] = {}
        self._running: dict[int, Stop] = {}  # those that carry out a command, and will stop again
        self._followed: int | None = None  # the rank that had the last command, if it was a step
        self._told: set[int] = set()
        self.is_attended = False
        workers.on_event |= {PROMPT: self._stopped, RESUMED: self._resumed}
        workers.head.on_status.append(self._drop_lost)
        workers.head.on_tick.append(self._tell_of_unattended)

    def stops(self, works: Collection[int] | None = None) -> dict[int, Stop]:
        """The workers that have stopped in those works, or in any, by rank."""
        return {
            rank: stop
            for rank, stop in sorted(self._stops.copy().items())
            if works is None or stop.work in works
        }

    def read(self, stop: Stop) -> str:
        """Show what a worker's debugger has written, and return the line that the user types."""
        text, stop.unread, stop.since = stop.unread, "", None
        if text:
            say(text)
        try:
            return input(stop.prompt).strip()
        except EOFError:
            return "quit"

    def send(self, rank: int, stop: Stop, line: str) -> None:
        def send() -> None:
            if self._stops.get(rank) is stop:
                del self._stops[rank]
                if line not in CONTINUE:
                    self._running[rank] = stop
                self._workers.send([stop.identity], Command(line, id=stop.work))

        self._head.call(send)

    def free(self, works: Collection[int] | None = None) -> None:
        """Interrupt the work that is in the debugger."""
        for rank, stop in (self._running | self._stops).items():
            if works is None or stop.work in works:
                self._head.send(Abort(stop.work, ranks=[rank]))
                self._head.call_soon(partial(self._resumed, rank, None))  # so none prompts again

    def turn_to(self, rank: int) -> None:
        """Make that rank the first to prompt."""
        if rank not in (stops := self.stops()):
            raise ConfigError(f"Rank {rank} has not stopped. {_have_stopped(stops)}")
        self._followed = rank

    def attend(
        self, show_output: Callable[[], object] | None = None, block: int | None = None
    ) -> None:
        """Prompt for as long as a worker is stopped at a breakpoint, in `block` or in any work.

        Whoever waits for workers calls this now and then. `quit` raises KeyboardInterrupt.
        """
        if not self._stops or threading.current_thread() is not threading.main_thread():
            return
        works = None if block is None else [block]
        try:
            self.is_attended = True
            if self._followed is None and self.stops(works):
                time.sleep(_GATHER_SECONDS)
            while (rank := self._next_rank(works)) is not None:
                self._head.call(self._flush_printer)
                if show_output is not None:
                    show_output()
                self._converse(rank, works)
        except BaseException:
            self.free(works)
            raise
        finally:
            self.is_attended = False

    def attend_until_done(self, future: concurrent.futures.Future[Any]) -> None:
        """Prompt while waiting for a future. Returns at once where nobody could type."""
        while (has_keyboard() or self._head.link) and not future.done():
            self._head.attend()  # ssh may ask too
            with contextlib.suppress(TimeoutError, concurrent.futures.CancelledError):
                concurrent.futures.Future.exception(future, 0.1)
            self.attend()

    def _next_rank(self, works: Collection[int] | None) -> int | None:
        if (followed := self._followed) is not None:
            self._head.wait_until(lambda: followed not in self._running, _STEP_SECONDS)
        if not (stops := self.stops(works)):
            return None
        if followed in stops:
            return followed
        if followed in self._running:
            say(f"Rank {followed} is still running, and may be waiting for another rank.")
        return min(stops)

    def _converse(self, rank: int, works: Collection[int] | None) -> None:
        """Read one command, and act on it."""
        if (stop := (stops := self.stops(works)).get(rank)) is None:
            return
        if len(stops) > 1 and not stops.keys() <= self._told:
            self._told |= stops.keys()
            say(
                f"{_have_stopped(stops)} `rank N` switches, `c` continues one, `c all` continues "
                "all, and `q` ends the work."
            )
        self._followed, line = rank, self.read(stop)
        stops, (first, _, rest) = self.stops(works), line.partition(" ")
        if line in QUIT:
            raise interruption("The work was stopped from the debugger.")
        if (chosen := rank_named(line)) in stops:
            self._followed = chosen
        elif chosen is not None:
            say(f"Rank {chosen} has not stopped. {_have_stopped(stops)}")
        elif first in CONTINUE and rest.strip() in ("", "all"):
            self._followed = None
            for own, own_stop in (stops if rest else {rank: stop}).items():
                self.send(own, own_stop, "continue")
        else:
            self.send(rank, stop, line)

    # For the I/O thread

    def _stopped(self, rank: int, content: Any) -> None:
        work, text = Prompt(*content)
        if work in self._workers.awaited:  # and not an earlier owner's
            unread, _, prompt = text.rpartition("\n")
            self._stops[rank] = Stop(self._workers.identity(rank), work, unread, prompt)
            self._running.pop(rank, None)
            self._head.notify()

    def _resumed(self, rank: int, _: None) -> None:
        self._stops.pop(rank, None)
        self._running.pop(rank, None)
        self._told.discard(rank)
        if self._followed == rank:
            self._followed = None
        self._head.notify()

    def _drop_lost(self) -> None:
        for rank, stop in (self._running | self._stops).items():
            if self._head.status.ending or not self._workers.holds(rank, stop.identity):
                self._resumed(rank, None)

    def _tell_of_unattended(self) -> None:
        if not self._stops or self.is_attended:
            return
        limit = time.monotonic() - _UNATTENDED_SECONDS
        stops = {rank: s for rank, s in self.stops().items() if (s.since or limit) < limit}
        for stop in stops.values():
            stop.since = None
        if stops:
            is_task = all(stop.work >= FIRST_TASK_ID for stop in stops.values())
            with contextlib.suppress(OSError, ValueError):
                say(
                    f"{_have_stopped(stops)} To open the debugger, run %pool debug"
                    f"{', or call the result() of a future' * is_task}. If a cell is waiting, "
                    "an interrupt ends the stopped work.",
                    error=True,
                )


def _have_stopped(ranks: Iterable[int]) -> str:
    ranks = list(ranks)
    if not ranks:
        return "No rank is stopped."
    return f"{sentence(name_ranks(ranks, 'rank'))} {'has' if len(ranks) == 1 else 'have'} stopped."
