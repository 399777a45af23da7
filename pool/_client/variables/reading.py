"""Reading a Composite's entries. It is no block, so it can go on while one runs on other ranks."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from pool._client.workers import Workers
from pool._common.errors import TransferError
from pool._protocol.control import Abort
from pool._protocol.work import Done, Failure, Fetch, Reached, Slot, Waiting
from pool._serialization.pickling import unpack
from pool._transport.mailbox import Payload

_LOOK_SECONDS = 0.1


def load_result(payload: Payload) -> Any:
    try:
        return unpack(payload)
    except Exception as error:
        raise TransferError(
            f"The workers' value cannot be loaded in the notebook ({type(error).__name__}: "
            f"{error}). Use it in a %%spmd cell, and fetch only the data that you need."
        ) from None


class Reading:
    """One request for some entries, from its start to the last answer."""

    def __init__(self, workers: Workers, slots: Mapping[int, Slot]) -> None:
        self.payloads: dict[int, Payload] = {}
        self.failures: dict[int, Failure] = {}
        self._workers = workers
        self._slots = slots
        self._identities = {rank: workers.identity(rank) for rank in slots}
        self._id = workers.new_task_id()

    @property
    def awaited(self) -> list[int]:
        return [rank for rank in self._slots if rank not in self.payloads]

    def run(self, context: bytes, check: Callable[[list[int]], None]) -> None:
        """Ask, and wait. `check` raises if the ranks that have yet to answer never will."""
        head = self._workers.head
        try:
            head.call_soon(partial(self._begin, context))
            while not head.wait_until(
                lambda: len(self.payloads) == len(self._slots), _LOOK_SECONDS
            ):
                check(self.awaited)
        finally:
            if self.awaited:
                head.send(Abort(self._id, ranks=self.awaited))
            head.call_soon(partial(self._workers.awaited.pop, self._id, None))

    # For the I/O thread

    def _begin(self, context: bytes) -> None:
        self._workers.awaited[self._id] = self
        for slot in set(self._slots.values()):
            holders = [self._identities[rank] for rank, own in self._slots.items() if own == slot]
            self._workers.start(holders, Fetch(slot, id=self._id), context)

    def answered(self, rank: int, answer: Done | Waiting | Reached, result: Payload) -> None:
        if isinstance(answer, Done) and answer.failure is not None:
            self.failures[rank] = answer.failure
        self.payloads[rank] = result
        self._workers.head.notify()
