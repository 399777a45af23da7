"""The two kinds of task, as they run on a worker: one call, and a chunk of a loop."""

import contextlib
import hashlib
import os
import random
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol

import numpy as np

from pool._gpu import cupy_internals
from pool._protocol.blocks import Failure
from pool._spmd.current import use_rng
from pool._tasks.mutation import MutationWatch, can_change, fingerprint
from pool._tasks.protocol import ChunkResult, Reached, Seed
from pool._worker import gpu
from pool._worker.errors import describe_error

if TYPE_CHECKING:
    from pool._tasks.worker.channel import TaskChannel

ITEMS = "the loop's items"
# A chunk that has run this long hands back its other iterations, so a bad guess costs little.
CHUNK_SECONDS = 0.4

Steps = Iterator[tuple[int, Any]]
OnError = Literal["raise", "return"]


class Body(Protocol):
    """A loop's body, made anew for each chunk."""

    step: Callable[[int, Any], object]  # takes a position in the chunk, and the item

    def results(self, done: int) -> tuple[Any, list[str]]:
        """What goes back to the notebook, and the names of what was changed and does not."""


def _seed_globals(entropy: bytes) -> None:
    np.random.seed(np.frombuffer(entropy, "<u4", 4))
    random.seed(int.from_bytes(entropy[16:32]))
    cupy_internals.seed(entropy)


@contextlib.contextmanager
def _globals_restored() -> Iterator[None]:
    """Put the global random generators back afterwards.

    Blocks must go on drawing what they would have, whichever tasks came this way.
    """
    legacy, plain = np.random.get_state(legacy=False), random.getstate()
    try:
        with cupy_internals.seed_restored():
            yield
    finally:
        np.random.set_state(legacy)
        random.setstate(plain)


@contextlib.contextmanager
def _seeded(seed: Seed | None) -> Iterator[Callable[[int], None]]:
    """Yields a function that gives every generator the state that belongs to an index."""
    if seed is None:
        # After np.random.seed(42) in a block, every worker would draw the same numbers.
        with _globals_restored():
            _seed_globals(os.urandom(32))
            yield lambda index: None
        return
    entropy, generator = b"", None

    def reseed(index: int) -> None:
        nonlocal entropy, generator
        # A third of the time that a SeedSequence would take, in every iteration.
        entropy = hashlib.blake2b(f"{seed.value} {seed.stream} {index}".encode()).digest()
        generator = None
        _seed_globals(entropy)

    def own_generator() -> np.random.Generator:
        nonlocal generator
        generator = generator or np.random.default_rng(int.from_bytes(entropy[32:]))
        return generator

    with _globals_restored(), use_rng(own_generator):
        yield reseed


@dataclass
class Call:
    """One call of a function, for a future."""

    function: Callable[[], Any]
    anchor: Callable[[], None]
    seed: Seed | None

    def __call__(self, channel: "TaskChannel", _: None) -> ChunkResult:
        watch = MutationWatch(self.anchor.__globals__, {})
        with _seeded(self.seed) as reseed:
            reseed(0)
            result = self.run_users_code()
        return ChunkResult(1, 0, result, watch.changed())

    def run_users_code(self) -> Any:
        """Make the call. Tracebacks are cut at this function's name."""
        return self.function()


@dataclass
class Common:
    """What every chunk of a loop needs."""

    make_body: Callable[[Any], Body]
    anchor: Callable[[], None]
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

    def __call__(self, channel: "TaskChannel", common: Common) -> ChunkResult:
        common.watch = common.watch or MutationWatch(common.anchor.__globals__, common.watched)
        watches_items = common.watches_items and can_change(self.items)
        before = fingerprint(self.items, items=True) if watches_items else None
        body = common.make_body(self.slices)
        with _seeded(common.seed) as reseed:
            steps: Steps = enumerate(self.items)
            if common.seed is not None or self.reports_steps:
                steps = self._prepared(steps, channel, reseed)
            began = time.perf_counter()
            done, failures = self.run_users_code(channel, body.step, steps, common.errors)
            seconds = time.perf_counter() - began
        results, changed = body.results(done)
        if watches_items and fingerprint(self.items, items=True) != before:
            changed.append(ITEMS)
        # The loop's end always looks. This is to tell the user early, where it costs little.
        if common.watch.seconds < seconds / 100:
            changed += common.changed()
        return ChunkResult(done, seconds, results, changed, failures)

    def _prepared(
        self, steps: Steps, channel: "TaskChannel", reseed: Callable[[int], None]
    ) -> Steps:
        for position, item in steps:
            if self.reports_steps:
                channel.ask(Reached(channel.task, position))
                channel.raise_if_cancelled()
            reseed(self.start + position)
            yield position, item

    def run_users_code(
        self,
        channel: "TaskChannel",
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
                    failure = describe_error(error, "task", "", channel.home.token)
                    failures.append((position, failure))
                    if errors == "raise":
                        break
                if clock() > deadline:
                    break
        except BaseException:
            channel.position = position
            raise
        return position + 1, failures
