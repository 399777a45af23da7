"""Asking a free worker about a name in a `%%spmd` cell, for Tab and Shift+Tab."""

import json
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any, Literal

from pool._client.blocks.runner import Runner
from pool._client.variables.composite import Composite
from pool._protocol.control import Abort
from pool._protocol.work import Done, LookUp, Reached, Waiting
from pool._transport.mailbox import Payload

# Only a worker that seems free is asked, so this is for an object that is slow to answer.
_MOST_SECONDS = 1


class WorkerNames:
    """The names that stand for something else on the workers than in the notebook."""

    def __init__(
        self,
        runner: Runner,
        namespace: Mapping[str, Any],
        ranks: Sequence[int],
        busy: Collection[int],
    ) -> None:
        self._workers = runner.workers
        self._namespace = namespace
        self._free = [rank for rank in ranks if rank not in busy and runner.workers.is_free(rank)]
        self._answers: list[Payload] = []
        self.definitions = runner.variable_cache.definitions

    def __contains__(self, name: str) -> bool:
        return name in self.definitions or type(self._namespace.get(name)) is Composite

    def ask(
        self,
        name: str,
        expression: str,
        wants: Literal["members", "keys", "help"],
        typed: str = "",
        detail: int = 0,
    ) -> Any:
        """Ask about an expression that starts with `name`. None if no worker can say now."""
        workers, head = self._workers, self._workers.head
        value, definition = self._namespace.get(name), self.definitions.get(name)
        is_ours = type(value) is Composite and value._owner.workers is workers
        slots = value._slots() if is_ours and value is not None else {}
        for rank in self._free:
            is_defined = definition is not None and workers.identity(rank) in definition.workers
            if is_defined or rank in slots:
                break
        else:
            return None
        composites = {} if is_defined else {name: slots[rank]}
        request = LookUp(expression, wants, typed, detail, composites, id=workers.new_task_id())
        try:
            head.call_soon(partial(self._begin, rank, request))
            head.wait_until(lambda: self._answers, _MOST_SECONDS)
        finally:
            head.call_soon(partial(workers.awaited.pop, request.id, None))
            if not self._answers:
                head.send(Abort(request.id, ranks=[rank]))
        answer = self._answers.pop() if self._answers else None
        return json.loads(bytes(answer[0])) if answer else None

    # For the I/O thread

    def _begin(self, rank: int, request: LookUp) -> None:
        self._workers.awaited[request.id] = self
        self._workers.send([self._workers.identity(rank)], request)

    def answered(self, rank: int, answer: Done | Waiting | Reached, result: Payload) -> None:
        self._answers.append(result)
        self._workers.head.notify()
