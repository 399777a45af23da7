"""What is remembered of a block for its timeline. It holds on to none of the block's values."""

from dataclasses import dataclass, field
from typing import NamedTuple

from pool._comm.meter import Trace


class Answer(NamedTuple):
    heard: float
    outcome: str  # finished, failed or stopped
    trace: Trace


@dataclass
class History:
    """By the pool's ranks. Times are on the notebook's `perf_counter`.

    The link's thread adds to it, also when a worker that was left behind answers at last.
    """

    name: str
    hosts: dict[int, str]
    identities: dict[int, str]
    asked: dict[int, float] = field(default_factory=dict)
    answers: dict[int, Answer] = field(default_factory=dict)
    ended: float | None = None  # when the notebook stopped waiting
