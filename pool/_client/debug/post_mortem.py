"""Opening the frames of an error on the workers that raised it."""

import time
from collections.abc import Mapping
from functools import partial

from pool._client import reports
from pool._client.blocks.runner import Runner
from pool._client.debug.prompts import CONTINUE, QUIT, Stop, rank_named
from pool._client.output import LiveLine, say
from pool._common.errors import ConfigError, PoolError
from pool._common.ranks import name_ranks, sentence
from pool._protocol.control import Abort
from pool._protocol.work import Done, PostMortem, Reached, Waiting
from pool._transport.mailbox import Payload

_QUIET_SECONDS = 1


class PostMortemSession:
    """One `%debug`. A worker joins it when the user first turns to its rank."""

    def __init__(self, runner: Runner, places: Mapping[int, int]) -> None:
        self._runner = runner
        self._workers = runner.workers
        self._prompts = runner.prompts
        self._places = places
        self._id = runner.workers.new_task_id()
        self._joined: dict[int, str] = {}  # the identity, by rank
        self._done: dict[int, Done] = {}

    def run(self, rank: int | None) -> None:
        """Prompt until the user leaves, starting on `rank` or on the first that failed."""
        head, failed = self._workers.head, sentence(name_ranks(self._places, "rank"))
        if rank is not None and rank not in self._places:
            raise ConfigError(f"Rank {rank} raised no error. {failed} did: try %pool debug.")
        if len(self._places) > 1:
            say(f"{failed} failed. `rank N` switches, and `q` leaves.")
        with self._runner.turn():  # so the pool does not count as idle
            try:
                self._prompts.is_attended = True
                self._converse(min(self._places) if rank is None else rank)
            finally:
                head.call(partial(self._workers.awaited.pop, self._id, None))
                head.send(Abort(self._id, ranks=list(self._joined)))
                head.wait_until(lambda: not self._prompts.stops([self._id]), _QUIET_SECONDS)
                self._prompts.is_attended = False

    def _converse(self, rank: int) -> None:
        while stop := self._await_prompt(rank):
            line = self._prompts.read(stop)
            if line in QUIT or line in CONTINUE:
                return
            if (chosen := rank_named(line)) is None:
                self._prompts.send(rank, stop, line)
            elif chosen not in self._places:
                say(f"Rank {chosen} raised no error. Choose {name_ranks(self._places, 'rank')}.")
            else:
                try:
                    self._await_prompt(chosen)
                    rank = chosen
                except PoolError as error:
                    say(str(error))

    def _await_prompt(self, rank: int) -> Stop | None:
        """The worker's next prompt, or None if its debugger has ended."""
        workers, head = self._workers, self._workers.head
        if rank not in head.status.workers:
            raise PoolError(
                f"This pool has no worker {rank}, so that error's frames are gone. Run the code "
                "again, and %debug next."
            )
        if rank not in self._joined:
            self._joined[rank] = workers.identity(rank)
            head.call_soon(partial(self._begin, rank))
        line, began = LiveLine(), time.monotonic()

        def has_answered() -> bool:
            return rank in self._done or rank in self._prompts.stops([self._id])

        try:
            while not head.wait_until(has_answered, 0.1):
                if head.status.ending:
                    raise reports.ended_error(head)
                if not workers.holds(rank, self._joined[rank]):
                    reason = workers.info(rank).reason or "it was replaced"
                    raise reports.lost_error({rank: reason}, head.status.workers)
                if (stop := self._prompts.stops().get(rank)) and stop.work != self._id:
                    raise PoolError(f"Rank {rank} is at a breakpoint. Run %pool debug first.")
                if (waited := time.monotonic() - began) > _QUIET_SECONDS:
                    clock = f"{waited:.0f} s; interrupt to stop waiting"
                    line.show(f"Waiting for the work that is running on worker {rank}", clock)
        finally:
            line.erase()
        if rank in self._done and (failure := self._done[rank].failure):
            raise PoolError(failure.message)
        return self._prompts.stops([self._id]).get(rank)

    # For the I/O thread

    def _begin(self, rank: int) -> None:
        self._workers.awaited[self._id] = self
        self._workers.send([self._joined[rank]], PostMortem(self._places[rank], id=self._id))

    def answered(self, rank: int, answer: Done | Waiting | Reached, result: Payload) -> None:
        if isinstance(answer, Done):
            self._done[rank] = answer
            self._workers.head.notify()
