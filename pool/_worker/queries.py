"""Questions about a node that its supervisor answers, whatever its workers are doing."""

from collections.abc import Mapping
from typing import NamedTuple

from pool._gpu import Assignment
from pool._wire import Message


class Worker(NamedTuple):
    pid: int
    gpus: Assignment


class Queries:
    def answer(self, question: Message, workers: Mapping[int, Worker]) -> object:
        """Called on a background thread, for one question at a time. `workers` is by rank."""
        raise LookupError(f"This node cannot answer {question}.")
