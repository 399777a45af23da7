"""What the two sides of a task tell each other, inside its pickles."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from pool._protocol.work import Failure


class Seed(NamedTuple):
    """The seed of a task's random numbers.

    `stream` tells apart the loops and futures that draw on one seed.
    """

    value: int
    stream: str


class ChunkResult(NamedTuple):
    """What the first `done` iterations of a chunk gave."""

    done: int
    seconds: float
    results: Any
    failures: Sequence[tuple[int, Failure]] = ()  # by position; `results` leaves those out
