"""Running a loop in chunks, and using their results in the serial loop's order."""

import contextlib
import dataclasses
import queue
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, Protocol

from pool._client.blocks.errors import left_behind_note, revive
from pool._client.output import say
from pool._common.errors import PoolError, WorkerLostError, warn
from pool._common.ranks import sentence
from pool._protocol.work import RESULT, SHARE, Done, Failure, Parcel
from pool._serialization.pickling import unpack, unpack_to_gpu
from pool._tasks.client import errors
from pool._tasks.client.chunking import Chunking, Span
from pool._tasks.client.dispatcher import STOP_SECONDS, Shared, Task
from pool._tasks.client.errors import LoopError, loop_error
from pool._tasks.client.generators import DRAWN_TWICE, SentGenerators
from pool._tasks.client.loop_output import LoopOutput, ProgressBar
from pool._tasks.client.service import Service
from pool._tasks.client.set_order import warn_of_set_order
from pool._tasks.packing import Namespace, TaskPacker, compact, holds_generator
from pool._tasks.worker.checkpoint import LoopCheckpoint
from pool._tasks.worker.work import CHUNK_SECONDS, GENERATOR, Chunk, OnError
from pool._transport.mailbox import Payload, size_of

# Results that wait for a slow earlier chunk may take this much memory before the rest pause.
_MOST_WAITING_BYTES = 2**30

REPEATED_NUMBERS = (
    " It holds a random generator, so the workers may all have drawn the same numbers. Draw from "
    "`spmd.rng`."
)


class LoopPlan(Protocol):
    """What differs between `map` and `%%parfor`."""

    name: str
    items: Sequence[Any]
    namespace: Namespace
    has_gpu_outputs: bool  # then CuPy results must not turn into NumPy
    errors: OnError | None  # with either, it also takes what had finished when the loop stopped

    def slices(self, start: int, stop: int) -> Any:
        """What those iterations need besides their items."""

    def use(self, start: int, done: int, results: Any) -> None:
        """Take in a chunk's results. They come in order, unless the loop has stopped."""

    def iteration(self, index: int) -> str: ...
    def advice(self, failure: Failure) -> list[str]: ...
    def lost_change(self, name: str) -> str: ...
    def kept(self, count: int) -> list[str]:
        """What to tell the user of a loop that stopped after `count` iterations were used."""


def _reports_steps(span: Span) -> bool:
    """Whether a retried chunk reports each iteration.

    That takes a message each, so a long chunk is first given the benefit of the doubt.
    """
    return len(span.deaths) >= (1 if span.stop - span.start <= 2000 else 2)


class Loop:
    """Runs one loop to its end.

    The I/O thread only queues events. The caller's thread acts on them.
    """

    def __init__(
        self,
        service: Service,
        plan: LoopPlan,
        common: tuple[Payload, TaskPacker],
        *,
        workers: int,
        progress: bool,
        checkpoint: LoopCheckpoint | None = None,
        saved: Sequence[tuple[int, int]] = (),
    ) -> None:
        self._checkpoint = checkpoint
        self._service = service
        self._dispatcher = dispatcher = service.dispatcher
        self._plan = plan
        self._most_workers = workers
        self._new_id = service.runner.workers.new_task_id
        payload, self._packer = common
        shipment = dispatcher.snapshots.freeze(Parcel(SHARE, None), payload, uses="many")
        self._shared = Shared(self._new_id(), shipment, service.holdings(self._packer))
        self._context = service.runner.context.pickled()
        self._known = self._packer.unique_globals()
        self._generators = SentGenerators()
        warn_of_set_order(self._packer, plan.name)
        self._chunking = Chunking(len(plan.items), 1, saved)
        self._loop_output = LoopOutput(service.runner)
        self._progress = ProgressBar(len(plan.items), shown=progress)
        self._events: queue.SimpleQueue[partial[None]] = queue.SimpleQueue()
        self._out: dict[Task, tuple[Span, int]] = {}  # with the size of what was sent
        self._early: dict[int, tuple[int, Any, int]] = {}  # by start: iterations, results, size
        self._done = self._used = 0
        self._reported: set[str] = set()

    def run(self) -> None:
        try:
            with self._loop_output.listening():
                self._drive_and_stop()
        except KeyboardInterrupt:
            for note in self._aftermath():
                say(note, error=True)
            raise
        except PoolError as error:
            error.args = ("\n".join([str(error), *self._aftermath()]),)
            raise error from None
        self._service.callback_thread.catch_up()  # the callbacks of what the loop put in queues
        self._report(self._shared.changed)

    def _drive_and_stop(self) -> None:
        """Run the chunks, and stop those that are left, however that ends."""
        try:
            self._drive()
        except LoopError:
            if self._plan.errors:
                self._await_running()
            raise
        finally:
            self._progress.erase()
            try:
                self._wind_up()
            finally:  # even after a second interrupt
                if self._plan.errors:
                    self._use_finished()

    def _drive(self) -> None:
        while self._used < len(self._plan.items):
            self._hand_out()
            if self._used in self._early:
                done, results, _ = self._early[self._used]
                self._plan.use(self._used, done, results)
                del self._early[self._used]
                self._used += done
            else:
                with contextlib.suppress(queue.Empty):
                    event = self._events.get(timeout=0.1)
                    event()
            self._progress.show(self._done, self._why_idle())
            self._loop_output.refresh()
            self._dispatcher.head.attend()

    def _why_idle(self) -> str:
        running = list(self._dispatcher.running.values())
        if running and not any(task.owner is self for task in running) and not self._done:
            return "Waiting for earlier futures"
        return ""

    def _hand_out(self) -> None:
        # With the whole pool, spare chunks keep the workers busy while results are being used.
        size = len(self._dispatcher.head.status.workers)
        workers = self._chunking.workers = min(self._most_workers, size)
        spare = workers if workers == size else 0
        while len(self._out) < workers + spare and (start := self._chunking.next_start) is not None:
            waiting = sum(size for _, _, size in self._early.values())
            if waiting > _MOST_WAITING_BYTES and start > self._used:
                return
            span = self._chunking.take()
            if span.is_saved and self._checkpoint and not self._checkpoint.returns_results:
                self._early[span.start] = span.stop - span.start, None, 0
                self._done += span.stop - span.start
                if span.start == self._used:
                    return
                continue
            chunk = Chunk(
                span.start,
                compact(self._plan.items[span.start : span.stop]),
                self._plan.slices(span.start, span.stop),
                reports_steps=_reports_steps(span),
                checkpoint=self._checkpoint,
                is_saved=span.is_saved,
            )
            payload, packer = self._pack(chunk)
            if repeated := self._generators.repeated(packer.generators):
                payload, packer = self._pack(dataclasses.replace(chunk, generators=repeated))
            parcel = Parcel(RESULT, None, [(name, 0) for name in self._known])
            call = self._dispatcher.snapshots.freeze(parcel, payload, uses="once")
            holdings = self._shared.holdings
            if packer.from_blocks or packer.composites:
                holdings = self._service.holdings(self._packer, packer)
            task = Task(self._new_id(), self, holdings, self._shared)
            self._out[task] = span, size_of(payload)
            self._dispatcher.add(task, call, self._context, first=bool(span.deaths))

    def _pack(self, chunk: Chunk) -> tuple[Payload, TaskPacker]:
        what, known = "One of the loop's items", list(self._known.values())
        return self._service.pack(chunk, self._plan.namespace, what, present=known)

    def _has_stopped(self) -> bool:
        return not any(task.owner is self for task in list(self._dispatcher.sent.values()))

    def _await_running(self) -> None:
        """Start no more chunks, and give those that run the time to hand in what they have."""
        running = list(self._dispatcher.running.values())
        self._dispatcher.cancel(task for task in self._out if task not in running)
        self._dispatcher.head.wait_until(self._has_stopped, 1.25 * CHUNK_SECONDS)

    def _use_finished(self) -> None:
        """Give the plan every result that has come, whatever lies between them."""
        try:
            while not self._events.empty():
                if (event := self._events.get()).func == self._ended:
                    with contextlib.suppress(Exception):  # the first error is the one to report
                        event()
        finally:
            for start, (done, results, _) in self._early.items():
                self._plan.use(start, done, results)

    def _wind_up(self) -> None:
        dispatcher, shared, head = self._dispatcher, self._shared, self._dispatcher.head
        dispatcher.cancel(self._out)
        head.call(lambda: None)
        is_whole = self._used == len(self._plan.items)
        try:
            try:
                head.wait_until(self._has_stopped, STOP_SECONDS + 0.05 + head.round_trip)
            finally:
                dispatcher.release(shared)
            if is_whole:
                head.wait_until(lambda: not shared.unchecked)
        finally:
            dispatcher.forget(shared)

    def _aftermath(self) -> list[str]:
        stuck = self._dispatcher.stuck()
        kept = self._plan.kept(self._used)
        if self._checkpoint:
            folder = self._checkpoint.folder
            advice = "Run it again to do the rest."
            if kept and not self._plan.errors:  # a parfor that had begun to update its outputs
                advice = "Give the outputs their starting values again, and then run it again."
            kept = [*kept, f"What had finished is in {folder}. {advice}"]
        return [*kept, *([left_behind_note(stuck)] if stuck else [])]

    def _report(self, names: Iterable[str]) -> None:
        for name in sorted(set(names) - self._reported):
            self._reported.add(name)
            text = (
                f"An iteration {DRAWN_TWICE}" if name == GENERATOR else self._plan.lost_change(name)
            )
            if holds_generator(self._plan.namespace.get(name.strip("`"))):
                text += REPEATED_NUMBERS
            warn(text, self._plan.name)

    # Called on the I/O thread

    def ended(self, task: Task, done: Done, payload: Payload) -> None:
        self._events.put(partial(self._ended, task, done, payload))

    def lost(self, task: Task, rank: int, reason: str) -> None:
        self._events.put(partial(self._lost, task, rank, reason))

    def failed(self, task: Task, error: PoolError) -> None:
        self._events.put(partial(self._failed, error))

    # The same events, on the caller's thread

    def _ended(self, task: Task, done: Done, payload: Payload) -> None:
        rank, (span, sent) = task.rank, self._out.pop(task)
        if done.failure is not None:
            raise self._error(done.failure, rank, span, done.position)
        try:
            result = (unpack_to_gpu if self._plan.has_gpu_outputs else unpack)(payload)
        except Exception as error:
            raise errors.unreadable_error(error, f"a result of {self._name(span)}") from None
        size = size_of(payload)
        results = list(result.results) if result.failures else result.results
        for position, failure in result.failures:
            if self._plan.errors == "raise":
                self._early[span.start] = position, results, size
                raise self._error(failure, rank, span, position)
            subject = self._plan.iteration(span.start + position)
            results.insert(position, errors.original_error(failure, rank, subject))
        self._early[span.start] = result.done, results, size
        self._done += result.done
        moved = size + sent * result.done // (span.stop - span.start)
        if not span.is_saved:
            self._chunking.learn(result.done, result.seconds, moved)
        self._chunking.put_back(Span(span.start + result.done, span.stop, span.deaths))
        self._report(done.changed)

    def _error(self, failure: Failure, rank: int, span: Span, position: int | None) -> PoolError:
        if self._checkpoint and position is None and isinstance(own := revive(failure), PoolError):
            return own
        if failure.doing or position is None:
            return errors.transfer_error(failure, rank, self._name(span))
        index = span.start + position
        lines = [
            f"{self._plan.iteration(index)} raised {failure.summary}",
            *failure.details(),
            f"  on worker {rank}",
            *self._plan.advice(failure),
        ]
        text = sentence("\n".join(lines))
        return loop_error(text, index, self._plan.items[index], revive(failure))

    def _lost(self, task: Task, rank: int, reason: str) -> None:
        span, _ = self._out.pop(task)
        deaths = (*span.deaths, errors.Death(rank, reason))
        suspect = span
        if task.reached is not None:
            suspect = Span(span.start + task.reached, span.start + task.reached + 1)
        if len(deaths) >= errors.MOST_TRIES or not self._service.has_workers():
            raise errors.killer_error(self._name(suspect), deaths)
        say(errors.retry_note(deaths[-1]), error=True)
        # The suspect goes alone, and the iterations beside it carry no blame.
        for piece in (
            Span(span.start, suspect.start),
            suspect._replace(deaths=deaths),
            Span(suspect.stop, span.stop),
        ):
            self._chunking.put_back(piece)

    def _failed(self, error: PoolError) -> None:
        # Its futures hold the same error, and this loop adds notes of its own.
        if isinstance(error, WorkerLostError):
            raise WorkerLostError(str(error), error.reasons)
        raise type(error)(str(error))

    def _name(self, span: Span) -> str:
        if span.stop - span.start == 1:
            return self._plan.iteration(span.start)
        first, last = map(self._plan.iteration, (span.start, span.stop - 1))
        return f"one of those from {first} to {last}"
