"""A queue from the workers to the notebook."""

import copy
import itertools
import queue
import time
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pool._client.output import LiveLine
from pool._common.errors import PoolClosedError, PoolError, TransferError
from pool._protocol.work import Put
from pool._serialization.definitions import process_token
from pool._serialization.pickling import pack, unpack
from pool._tasks.client import errors
from pool._transport.mailbox import Payload
from pool._transport.pieces import Joiner
from pool._worker import state

if TYPE_CHECKING:
    from pool._tasks.client.service import Service

_HINT_SECONDS = 3
_numbers = itertools.count(1)
_queues: "weakref.WeakValueDictionary[int, Queue]" = weakref.WeakValueDictionary()


class Queue:
    """Workers `put`. The notebook `get`s, or has a callback that is given each value."""

    __module__ = "pool"

    def __init__(self, service: "Service", callback: Callable[[Any], object] | None) -> None:
        self._service = service
        self._callback = callback
        self._values: queue.SimpleQueue[Callable[[], Any]] = queue.SimpleQueue()
        self._number = next(_numbers)
        _queues[self._number] = self

    def put(self, value: Any) -> None:
        """Send a snapshot of `value`. Never waits."""
        self._put(value)  # `q.put` may be pickled, and then be called on a worker's end

    def _put(self, value: Any) -> None:
        kept = copy.deepcopy(value)
        self._accept(lambda: kept)

    def get(self, timeout: float | None = None) -> Any:
        """The oldest value. Raises `queue.Empty` after `timeout` seconds without one."""
        if self._callback is not None:
            raise PoolError("This queue's callback takes every value. Use p.queue() without one.")
        dispatcher, line, began = self._service.dispatcher, LiveLine(), time.monotonic()
        try:
            while True:
                waited, was_closed = time.monotonic() - began, dispatcher.head.is_closed
                step = 0.2 if timeout is None else min(0.2, max(0, timeout - waited))
                try:
                    return self._values.get(timeout=0 if was_closed else step)()
                except queue.Empty:
                    if timeout is not None and (was_closed or time.monotonic() >= began + timeout):
                        raise
                if was_closed:
                    raise dispatcher.ended_error()
                if timeout is None and waited > _HINT_SECONDS and not dispatcher.open:
                    text = "The queue is empty and no future is running that could fill it"
                    line.show(text, f"{waited:.0f} s; interrupt to stop waiting")
        finally:
            line.erase()

    def get_nowait(self) -> Any:
        """The oldest value. Raises `queue.Empty` if there is none."""
        return self.get(0)

    def qsize(self) -> int:
        """How many values have arrived and wait for `get`."""
        return self._values.qsize()

    def empty(self) -> bool:
        """Whether no value waits for `get`."""
        return self._values.empty()

    def _accept(self, load: Callable[[], Any]) -> None:
        if (callback := self._callback) is None:
            self._values.put(load)
        else:
            self._service.callback_thread.do(lambda: callback(load()))

    def __reduce__(self) -> tuple[Any, ...]:
        if self._service.dispatcher.head.status.ending:
            raise PoolClosedError("This queue belongs to a pool that is closed. Make a new one.")
        return _find, (process_token(), self._number)

    def __repr__(self) -> str:
        about = f"{self.qsize()} waiting" if self._callback is None else "with a callback"
        return f"<Queue from the workers: {about}>"

    def _parts_for_checkpoint(self) -> None:
        """A queue is no input."""


class Arrivals:
    """Joins the pieces of the values that workers put. For the I/O thread."""

    def __init__(self) -> None:
        self._joiner = Joiner("the notebook")

    def add(self, rank: int, put: Put) -> None:
        payload = self._joiner.add(rank, put.piece) if put.token == process_token() else None
        if payload is not None:
            _deliver(put.queue, payload)


def _deliver(number: int, payload: Payload) -> None:
    def load() -> Any:
        try:
            return unpack(payload)
        except Exception as error:
            raise errors.unreadable_error(error, "a value in the queue") from None

    if (found := _queues.get(number)) is not None:
        found._accept(load)


def _find(home: str, number: int) -> Queue:
    return _queues[number] if home == process_token() else _WorkersEnd(home, number)


class _WorkersEnd(Queue):
    """What a `Queue` becomes on a worker."""

    def __init__(self, home: str, number: int) -> None:
        self._home = home
        self._number = number

    def _put(self, value: Any) -> None:
        try:
            payload = pack(value, None, self._home)
        except Exception as error:
            raise TransferError(
                f"This value cannot be put in a queue ({type(error).__name__}: {error}). "
                "Put only the data that you need."
            ) from None
        state.worker.notebook.put(self._home, self._number, payload)

    def __getattr__(self, name: str) -> Any:
        if name not in ("_callback", "_values"):
            raise AttributeError(name)
        raise PoolError(
            "A queue carries values to the notebook, so only the notebook can get them. Between "
            "workers, use spmd.send and spmd.receive."
        )

    def __repr__(self) -> str:
        return "<Queue to the notebook>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _find, (self._home, self._number)
