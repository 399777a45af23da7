"""The two kinds of task, as they run on a worker: one call, and a chunk of a loop."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Protocol

from pool._protocol.work import Done, Failure, Reached
from pool._serialization.fingerprints import fingerprint
from pool._serialization.pickling import pickle_by_name
from pool._tasks.mutation import MutationWatch, can_change
from pool._tasks.protocol import ChunkResult, Seed
from pool._tasks.worker.checkpoint import LoopCheckpoint
from pool._tasks.worker.seeding import seeded
from pool._worker import gpu, state
from pool._worker.debug.profiling import profiled
from pool._worker.errors import describe_error

ITEMS = "the loop's items"
GENERATOR = "a shared generator"
# A chunk that has run this long hands back its other iterations, so a bad guess costs little.
CHUNK_SECONDS = 0.4

Steps = Iterator[tuple[int, Any]]
OnError = Literal["raise", "return"]


class Body(Protocol):
    """A loop's body, made anew for each chunk."""

    step: Callable[[int, Any], object]  # takes a position in the chunk, and the item

    def results(self, done: int) -> tuple[Any, list[str]]:
        """What goes back to the notebook, and the names of what was changed and does not."""


@dataclass
class Call:
    """One call of a function, for a future."""

    function: Callable[[], Any]
    scope: dict[str, Any]
    seed: Seed | None
    generators: Sequence[Any] = ()  # of which an earlier task has had copies

    def __call__(self, answer: Done, _: None) -> Any:
        watch = MutationWatch(self.scope, {GENERATOR: self.generators} if self.generators else {})
        with seeded(self.seed) as reseed:
            reseed(0)
            result = self.run_users_code()
        answer.changed = watch.changed()
        return result

    def run_users_code(self) -> Any:
        """Make the call. Tracebacks are cut at this function's name."""
        return self.function()


@dataclass
class Common:
    """What every chunk of a loop needs."""

    make_body: Callable[[Any], Body]
    scope: dict[str, Any]
    seed: Seed | None
    watches_items: bool
    watched: dict[str, Any]
    # With either, a chunk's results still come back. With "return", it also goes on.
    errors: OnError | None = None
    watch: MutationWatch | None = None

    def changed(self) -> list[str]:
        return [] if self.watch is None else self.watch.changed()


@dataclass
class Chunk:
    """Some iterations of a loop."""

    start: int
    items: Sequence[Any]
    slices: Any
    reports_steps: bool
    generators: Sequence[Any] = ()
    checkpoint: LoopCheckpoint | None = None
    is_saved: bool = False

    def __call__(self, answer: Done, common: Common) -> ChunkResult:
        if (checkpoint := self.checkpoint) is None:
            return self._compute(answer, common, common.seed)
        if not self.is_saved or (result := checkpoint.load(self.start, len(self.items))) is None:
            checkpoint.require_shared()
            result = self._compute(answer, common, checkpoint.seed)
            # An iteration that has caught the interrupt may have returned half of its work.
            is_whole = not state.worker.output.interrupts.due
            if is_whole and (succeeded := result.done - len(result.failures)):
                checkpoint.save(self.start, succeeded, result.results)
        return result if checkpoint.returns_results else result._replace(results=None)

    def _compute(self, answer: Done, common: Common, seed: Seed | None) -> ChunkResult:
        common.watch = common.watch or MutationWatch(common.scope, common.watched)
        watches_items = common.watches_items and can_change(self.items)
        before = fingerprint(self.items, items=True) if watches_items else None
        undrawn = self.generators and fingerprint(self.generators)
        body = common.make_body(self.slices)
        with seeded(seed) as reseed:
            steps: Steps = enumerate(self.items)
            if seed is not None or self.reports_steps:
                steps = self._prepared(steps, answer, reseed)
            began = time.perf_counter()
            run = partial(self.run_users_code, answer, body.step, steps, common.errors)
            done, failures = profiled(run)
            seconds = time.perf_counter() - began
        results, changed = body.results(done)
        if watches_items and fingerprint(self.items, items=True) != before:
            changed.append(ITEMS)
        if undrawn and fingerprint(self.generators) != undrawn:
            changed.append(GENERATOR)
        # The loop's end always looks. This is to tell the user early, where it costs little.
        if common.watch.seconds < seconds / 100:
            changed += common.changed()
        answer.changed = changed
        return ChunkResult(done, seconds, results, failures)

    def _prepared(self, steps: Steps, answer: Done, reseed: Callable[[int], None]) -> Steps:
        for position, item in steps:
            if self.reports_steps:
                state.worker.notebook.answer(Reached(answer.id, position))
            reseed(self.start + position)
            yield position, item

    def run_users_code(
        self,
        answer: Done,
        step: Callable[[int, Any], object],
        steps: Steps,
        errors: OnError | None,
    ) -> tuple[int, list[tuple[int, Failure]]]:
        """Run the iterations. Tracebacks are cut at this function's name."""
        clock, position, failures, pid = time.perf_counter, 0, [], os.getpid()
        deadline = clock() + CHUNK_SECONDS
        try:
            for position, item in steps:
                try:
                    step(position, item)
                except (Exception, SystemExit) as error:
                    # A forked child must end here, and a failed GPU would fail every later item.
                    if errors is None or os.getpid() != pid or gpu.check():
                        raise
                    failure = describe_error(error, "task", "", state.worker.notebook.home)
                    if errors == "raise":
                        failures.append((position, state.worker.kept.keep(error, failure)))
                        break
                    failures.append((position, failure))
                    if self.checkpoint:  # which keeps only what came before it
                        break
                if clock() > deadline:
                    break
        except BaseException:
            answer.position = position
            raise
        return position + 1, failures


pickle_by_name(Call, Chunk, ChunkResult)
