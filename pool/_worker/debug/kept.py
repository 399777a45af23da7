"""The frames of recent errors, kept for `%debug` for as long as their memory is not wanted."""

import contextlib
import gc
import itertools
import secrets
import time
import traceback
import types
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from IPython.core.interactiveshell import InteractiveShell

from pool._common.errors import PoolError
from pool._common.frames import clear_frame, release_frames
from pool._protocol.work import Failure, Forget, Place, RunTask
from pool._serialization import definitions
from pool._transport.addresses import Peer
from pool._worker.notebook import Notebook

_MOST_ERRORS = 8
# Errors that follow each other this closely are taken for those of one batch of futures.
_BATCH_SECONDS = 2
# Frames that hold more than this, or anything on a GPU, give way to the next task.
_MOST_IDLE_BYTES = 256 * 2**20
# The search for arrays is bounded, since it runs between the user's cells.
_MOST_OBJECTS, _MOST_MEMBERS = 50_000, 1000
_CODE = (type, types.ModuleType, types.FunctionType, types.MethodType, types.FrameType)
_NOT_SEARCHED = (*_CODE, InteractiveShell, str, int, float)


def _arrays_in(values: Iterable[object]) -> dict[int, Any]:
    """The arrays of NumPy, CuPy, PyTorch and the like that those values refer to, by their ids."""
    arrays: dict[int, Any] = {}
    waiting, seen = deque(values), {id(definitions.worker_namespace)}
    while waiting and len(seen) < _MOST_OBJECTS:
        value = waiting.popleft()
        if issubclass(kind := type(value), _NOT_SEARCHED) or id(value) in seen:
            continue
        seen.add(id(value))
        with contextlib.suppress(Exception):  # these are the user's objects
            if hasattr(kind, "__dlpack_device__"):
                arrays[id(value)] = value
                waiting += [getattr(value, n) for n in ("base", "_base") if hasattr(kind, n)]
            else:
                waiting += gc.get_referents(value)[:_MOST_MEMBERS]
    return arrays


def _is_costly(arrays: Iterable[Any]) -> bool:
    size = 0
    for array in arrays:
        with contextlib.suppress(Exception):  # a sparse tensor has no size
            if not isinstance(array, np.ndarray) and str(array.device) != "cpu":
                return True
            size += array.nbytes
    return size > _MOST_IDLE_BYTES


@dataclass
class KeptError:
    """An error's frames, and its worker's place in the block."""

    traceback: types.TracebackType | None
    rank: int
    peers: Sequence[Peer]
    loop: int
    is_first: bool  # of its batch

    @cached_property
    def arrays(self) -> dict[int, Any]:
        values: list[object] = []
        for frame, _ in traceback.walk_tb(self.traceback):
            scopes = [frame.f_locals]
            if frame.f_globals.get("__name__") == "__main__":  # a task's globals are its own
                scopes.append(frame.f_globals)
            for scope in scopes:
                if scope is not definitions.worker_namespace:
                    values += scope.values()
        return _arrays_in(values)

    @cached_property
    def is_costly(self) -> bool:
        return _is_costly(self.arrays.values())


class KeptErrors:
    """Keeps errors only while the notebook has a keyboard."""

    def __init__(self, rank: int, notebook: Notebook) -> None:
        self._rank = rank
        self._notebook = notebook
        self._errors: dict[int, KeptError] = {}
        self._fresh: BaseException | None = None
        self._loop = 0
        self._batch_ends = 0.0

    def keep(
        self, error: BaseException, failure: Failure, rank: int = 0, peers: Sequence[Peer] = ()
    ) -> Failure:
        """Keep the error's frames, and return `failure` with their place."""
        if failure.doing or not self._notebook.context.debugging.has_keyboard:
            return failure
        key, errors, now = secrets.randbits(62), self._errors, time.monotonic()
        # A loop reports a worker's first error, though the next chunk may have begun by then.
        is_repeat = self._loop and any(kept.loop == self._loop for kept in errors.values())
        if not is_repeat and not isinstance(error, KeyboardInterrupt):
            is_first = now > self._batch_ends
            self._batch_ends = 0 if self._loop or peers else now + _BATCH_SECONDS
            errors[key] = KeptError(error.__traceback__, rank, peers, self._loop, is_first)
            self._fresh = error
            if len(errors) > _MOST_ERRORS:
                # `[f.result() for f in futures]` raises the first of a batch.
                spared = [own for own, kept in errors.items() if kept.is_first][-1:]
                del errors[next(own for own in errors if own not in spared)]
        return failure._replace(place=Place(self._rank, key))

    def find(self, key: int) -> KeptError:
        if key not in self._errors:
            raise PoolError(
                f"Worker {self._rank} no longer has that error's frames. They give way to later "
                "work, and go when one of their arrays is deleted. Run the code again, and %debug "
                "next."
            )
        return self._errors[key]

    def end_work(self) -> None:
        """Clear the pool's own frames, which can be done only once they have returned."""
        if self._fresh is not None:
            release_frames(self._fresh)
            self._fresh = None

    def before_block(self) -> None:
        self._loop = 0
        if self._errors:
            self._drop(list(self._errors))

    def before_task(self, task: RunTask) -> None:
        self._loop = task.loop
        if self._errors:
            self.free_memory(spared_loop=task.loop)

    def free_memory(self, spared_loop: int = 0) -> None:
        """Drop the frames that hold much memory, or any on a GPU."""
        others = {k: e for k, e in self._errors.items() if not spared_loop or e.loop != spared_loop}
        self._drop([key for key in others if others[key].is_costly])

    @contextlib.contextmanager
    def forgetting(self, order: Forget) -> Iterator[None]:
        """Around the freeing of variables. Drops the frames that would keep an array of theirs."""
        errors = self._errors.values() if order.names or order.slots or order.all_else else ()
        held = {array for kept in errors for array in kept.arrays}
        shared = held and held & self._variables_arrays()
        yield
        if shared and (freed := shared - self._variables_arrays()):
            self._drop([key for key in self._errors if freed & self._errors[key].arrays.keys()])

    def _variables_arrays(self) -> set[int]:
        tables = definitions.worker_namespace, definitions.worker_slots
        return set(_arrays_in(itertools.chain(*(list(table.values()) for table in tables))))

    def _drop(self, keys: list[int]) -> None:
        for key in keys:
            # Cleared, since a cycle would otherwise keep them until the next collection.
            for frame, _ in traceback.walk_tb(self._errors.pop(key).traceback):
                clear_frame(frame)
