"""Cutting a loop into chunks whose size follows what its iterations turn out to cost."""

import bisect
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from pool._tasks.client.errors import Death
from pool._tasks.worker.work import CHUNK_SECONDS

# A task costs a few milliseconds, so a chunk of less work than this is not worth splitting.
_LEAST_SECONDS = 0.02
_MOST_BYTES = 32 * 2**20
# With so few iterations for each worker, even one slow pair in a chunk would show.
_FEW = 16


class Span(NamedTuple):
    """A run of iterations."""

    start: int
    stop: int
    deaths: tuple[Death, ...] = ()
    is_saved: bool = False  # in the loop's checkpoint


class Chunking:
    """Hands out the next span of a loop."""

    def __init__(self, count: int, workers: int, saved: Sequence[tuple[int, int]] = ()) -> None:
        self._count = count
        self.workers = workers
        self._todo = [Span(start, stop, is_saved=True) for start, stop in saved]
        edges = [0, *itertools.chain.from_iterable(saved), count]
        for start, stop in zip(edges[::2], edges[1::2], strict=True):
            self.put_back(Span(start, stop))
        self._seen = 0
        # Sums over the latest chunks, which count for more than earlier ones.
        self._iterations = self._seconds = self._bytes = 0.0

    @property
    def next_start(self) -> int | None:
        return self._todo[0].start if self._todo else None

    def learn(self, iterations: int, seconds: float, size: int) -> None:
        self._seen += iterations
        self._iterations = self._iterations / 2 + iterations
        self._seconds = self._seconds / 2 + seconds
        self._bytes = self._bytes / 2 + size
        if seconds > CHUNK_SECONDS:  # the loop has turned slow: forget that it was ever quick
            self._iterations, self._seconds, self._bytes = iterations, seconds, size

    def put_back(self, span: Span) -> None:
        if span.start < span.stop:
            bisect.insort(self._todo, span)

    def take(self) -> Span:
        size = 0 if self._todo[0].is_saved else self._size()
        span = self._todo.pop(0)
        if span.deaths or span.is_saved:
            return span
        stop = min(span.stop, span.start + size)
        self.put_back(Span(stop, span.stop))
        return Span(span.start, stop)

    def _size(self) -> int:
        if not self._seen or self._count <= _FEW * self.workers:
            return 1
        rate = self._iterations / max(self._seconds, 1e-9)
        left = sum(span.stop - span.start for span in self._todo)
        # Chunks shrink towards the end, so that the workers finish together.
        wanted = max(left / (2 * self.workers), rate * _LEAST_SECONDS)
        limits = (
            rate * CHUNK_SECONDS / 2,
            self._count / (2 * self.workers),
            self._iterations * _MOST_BYTES / max(self._bytes, 1),
        )
        return max(1, int(min(wanted, *limits)))
