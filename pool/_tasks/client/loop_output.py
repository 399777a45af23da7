"""Showing what workers print during a loop as a block's output is shown: merged and complete."""

import contextlib
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from pool._client.blocks.runner import Runner
from pool._client.output import new_output


class LoopOutput:
    """Shows a loop's output.

    A `Listener`. Only the main thread's loop has one, as only it has a cell to write in.
    """

    def __init__(self, runner: Runner, loop: int) -> None:
        self.block = -loop
        self._runner = runner
        self._head = head = runner.workers.head
        self._output = new_output(head.record.folder, len(head.status.workers))
        self._ends: Counter[int] = Counter()
        self._is_on = threading.current_thread() is threading.main_thread()

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        workers = self._runner.workers
        if not self._is_on:
            yield
            return
        # A block takes the listener's place too, and gives it back to `between_blocks`.
        before = workers.between_blocks

        def become(listener: Any) -> None:
            if workers.listener is workers.between_blocks:
                workers.listener = listener
            workers.between_blocks = listener

        try:
            self._head.call_soon(lambda: become(self))
            yield
        finally:
            self._head.call(lambda: become(before))
            self._output.finish()

    def refresh(self) -> None:
        self._output.refresh()

    def has_heard_all(self, ranks: Iterable[int]) -> bool:
        is_listening = self._is_on and self._runner.workers.listener is self
        return not is_listening or all(self._ends[rank] >= 2 for rank in ranks)  # both streams

    def printed(self, rank: int, kind: str, content: Any) -> None:
        if kind != "end":
            self._output.feed(rank, kind, content)
        elif content == self.block:
            self._ends[rank] += 1
            self._head.notify()

    def answered(self, rank: int, answer: object) -> None:
        pass

    def delivered(self, rank: int, payload: object) -> None:
        pass

    def state_changed(self) -> None:
        pass
