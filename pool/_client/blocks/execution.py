"""Sending one block to its workers, and waiting until it has ended or cannot."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pool._client.blocks.deadlock import explain_deadlock, find_stuck
from pool._client.debug.prompts import Prompts
from pool._client.io_thread import Wakeup
from pool._client.output import ConsoleOutput
from pool._client.workers import Workers
from pool._protocol.control import Abort
from pool._protocol.work import Block, Done, Reached, Waiting
from pool._spmd.meter import Trace
from pool._transport.mailbox import Payload

Requests = Sequence[tuple[list[int], Block]]  # each with the ranks that get it
Parcels = Sequence[tuple[list[int], str, Payload]]  # those that go by mailbox, likewise


class RankOutcome(NamedTuple):
    """How and when one rank's part in a block ended."""

    heard: float
    outcome: str  # finished, failed or stopped
    trace: Trace


@dataclass
class History:
    """When a block and each of its ranks began and ended.

    By the pool's ranks. Times are on the notebook's `perf_counter`.

    The I/O thread adds to it, also when a worker that was left behind answers at last.
    """

    name: str
    hosts: dict[int, str]
    identities: dict[int, str]
    asked: dict[int, float] = field(default_factory=dict)
    answers: dict[int, RankOutcome] = field(default_factory=dict)
    ended: float | None = None  # when the notebook stopped waiting


_LOOK_SECONDS = 0.04
# Ranks about to hit the same error, or to join the same deadlock, get this long to say so.
_GRACE_SECONDS = 0.3
# A worker that has not stopped by then is left behind, and named.
_STOP_SECONDS = 1.1


class BlockExecution:
    """One block, from its requests to the last answer.

    Ranks here are the pool's. The I/O thread records; the caller's thread decides.
    """

    def __init__(
        self,
        workers: Workers,
        prompts: Prompts,
        block: int,
        ranks: Sequence[int],
        output: ConsoleOutput,
        name: str,
    ) -> None:
        self.block = block
        self.ranks = list(ranks)
        self.identities = {rank: workers.identity(rank) for rank in ranks}
        hosts = {rank: workers.info(rank).host for rank in ranks}
        self.history = History(name, hosts, self.identities)
        self.done: dict[int, Done] = {}
        self.payloads: dict[int, Payload] = {}
        self.lost: dict[int, str] = {}
        self.deadlock: str | None = None
        self.has_begun = False
        self.interrupted = False
        self.was_cut_short = False
        self.is_resumable = False  # it has called `spmd.restore`
        self.outlived_job = False  # it was stopped so that the pool could move, or by an eviction
        self.error: Exception | None = None
        self._workers = workers
        self._prompts = prompts
        self._output = output
        self._waits: dict[int, Waiting] = {}
        self._open = set(ranks)
        self._has_news = False
        self._trouble_at: float | None = None
        self._aborted_at: float | None = None
        self._is_over = False
        self._wakeup = Wakeup()

    @property
    def left_behind(self) -> list[int]:
        if self.error is not None:
            return []
        return [rank for rank in self.ranks if rank not in self.done and rank not in self.lost]

    @property
    def was_returned(self) -> bool:
        """Whether the head has passed it on to no worker."""
        answers = [self.done.get(rank) for rank in self.ranks]
        return all(done and done.interrupted and not done.was_read for done in answers)

    def run(self, requests: Requests, parcels: Parcels, context: bytes) -> None:
        head = self._workers.head
        try:
            head.call_soon(lambda: self._begin(requests, parcels, context))
            self._wait()
        except KeyboardInterrupt:
            head.call(lambda: None)  # if the requests were queued, they have now gone out
            if not self.has_begun:
                raise
            self.interrupted = True
            self._abort()
            self._wait()
        finally:
            if not self._is_over:
                if self._aborted_at is None:
                    self._abort()
                head.call(self._end)

    def _wait(self) -> None:
        while not self._is_over:
            self._wakeup.wait(_LOOK_SECONDS)
            if self._is_over:
                return
            now = time.monotonic()
            if self._workers.head.is_closed:
                self.state_changed()
                return
            if self._aborted_at is None:
                self._judge(now)
            elif now > self._aborted_at + _STOP_SECONDS + self._workers.head.round_trip:
                return
            self._output.refresh()
            self._workers.head.attend()
            if self._aborted_at is None:
                self._prompts.attend(self._output.finish, self.block)

    def _judge(self, now: float) -> None:
        done, waits = dict(self.done), dict(self._waits)
        if self.lost:
            self._abort()
            return
        failed = any(answer.failure or answer.interrupted for answer in done.values())
        if not failed and (self._has_news or self.deadlock):
            self._has_news = False
            place = {rank: index for index, rank in enumerate(self.ranks)}
            waiting = {place[rank]: wait for rank, wait in waits.items()}
            left = {place[rank]: answer.counts for rank, answer in done.items()}
            if stuck := find_stuck(waiting, left, len(self.ranks)):
                self.deadlock = explain_deadlock(stuck, waiting, left, self.ranks)
        if failed or self.deadlock:
            self._trouble_at = self._trouble_at or now
            all_heard = len(done.keys() | waits.keys()) == len(self.ranks)
            if all_heard or now > self._trouble_at + _GRACE_SECONDS:
                self._abort()

    def _abort(self) -> None:
        self._aborted_at = time.monotonic()
        running = [rank for rank in self.ranks if rank not in self.done]
        self.was_cut_short = bool(running)
        self._workers.head.send(Abort(self.block, ranks=running))

    # For the I/O thread

    def _begin(self, requests: Requests, parcels: Parcels, context: bytes) -> None:
        self.has_begun = True
        workers = self._workers
        workers.printer = workers.awaited[self.block] = self
        workers.head.on_status.append(self.state_changed)
        workers.send_releases()
        try:
            for ranks, name, payload in parcels:
                workers.mail(ranks, self.block, name, payload)
        except Exception as error:
            self.error = error
            del workers.awaited[self.block]
            self._end()
            return
        self.history.asked = dict.fromkeys(self.ranks, time.perf_counter())
        for ranks, request in requests:
            workers.start([self.identities[rank] for rank in ranks], request, context)
        self.state_changed()

    def _end(self) -> None:
        workers = self._workers
        if self.has_begun and not self._is_over:
            workers.head.on_status.remove(self.state_changed)
            workers.mailbox.recall_segments(lambda label: label[0] == self.block)
        if workers.printer is self:
            workers.printer = workers.between_blocks
        workers.on_block_end()
        self.history.ended = time.perf_counter()
        self._is_over = True
        self._wakeup.set()

    def answered(self, rank: int, answer: Done | Waiting | Reached, result: Payload) -> None:
        if isinstance(answer, Waiting):
            self._waits[rank] = answer
        elif isinstance(answer, Reached):
            self.is_resumable = True
        else:
            if (answer.interrupted or answer.was_told_to_stop) and self._aborted_at is None:
                self.outlived_job |= self._workers.head.status.awaits_job()
            if answer.trace is not None:
                stopped = "stopped" if answer.interrupted else "finished"
                outcome = "failed" if answer.failure else stopped
                self.history.answers[rank] = RankOutcome(time.perf_counter(), outcome, answer.trace)
            self.done[rank], self.payloads[rank] = answer, result
            self._close(rank)
        self._has_news = bool(self._waits)

    def printed(self, rank: int, kind: str, content: Any) -> None:
        self._output.feed(rank, kind, content)

    def state_changed(self) -> None:
        ending = self._workers.head.status.ending
        for rank in list(self._open):
            info = self._workers.info(rank)
            if ending or not info.is_ready:
                self.outlived_job |= info.awaits_job
                self.lost[rank] = info.reason or (ending.reason if ending else "it was replaced")
                self._close(rank)

    def _close(self, rank: int) -> None:
        self._open.discard(rank)
        if not self._open and not self._is_over:
            if self.lost:
                self._abort()  # a stopped worker must not take the block up again
            self._end()
