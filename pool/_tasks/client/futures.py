"""Standard futures and a standard executor, whose calls run on the pool."""

import atexit
import concurrent.futures
import contextlib
import os
import queue
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from pool._client.output import running_shell, say
from pool._common.errors import DeadlockError, PoolError, WorkerLostError
from pool._protocol.work import Done
from pool._serialization.pickling import unpack
from pool._tasks.client import errors
from pool._tasks.client.dispatcher import Task
from pool._tasks.client.holdings import NO_HOLDINGS, Holdings
from pool._tasks.client.items import listed
from pool._transport.mailbox import Payload

if TYPE_CHECKING:
    from pool._tasks.client.service import Service

P = ParamSpec("P")
T = TypeVar("T")


class _Condition(threading.Condition):
    """A condition that an interrupt cannot leave locked.

    Entered and left in C. An interrupt could leave Python's held, and all futures stuck.
    """

    __enter__ = property(attrgetter("_lock.__enter__"))
    __exit__ = property(attrgetter("_lock.__exit__"))


class Future(concurrent.futures.Future[T]):
    """A standard future of a call on the pool.

    `cancel` stops it even while it runs. So its base stays pending to the end.
    """

    def __init__(self, service: "Service", key: int, subject: str, holdings: Holdings) -> None:
        super().__init__()
        self._condition = _Condition()
        self._service = service
        self._task = _FutureTask(self, service, key, subject, holdings)
        self.add_done_callback(self._wind_up)

    def _wind_up(self, _: object) -> None:
        if self.cancelled():
            self.set_running_or_notify_cancel()  # which `wait` and `as_completed` listen for
            self._service.dispatcher.cancel([self._task.task])
        self._task.forget()

    def running(self) -> bool:
        return not self.done() and self._task.task.rank >= 0

    def result(self, timeout: float | None = None) -> T:
        self._prepare_to_block(timeout)
        return super().result(timeout)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._prepare_to_block(timeout)
        return super().exception(timeout)

    def _prepare_to_block(self, timeout: float | None) -> None:
        if timeout is None and self._service.callback_thread.is_current and not self.done():
            raise DeadlockError(
                "A callback cannot wait for a future, which would finish only after the callback "
                "has returned. Use that future's add_done_callback()."
            )
        if timeout is None:
            self._service.runner.prompts.attend_until_done(self)

    def __repr__(self) -> str:
        state = "running" if self.running() else "queued"
        if self.done():
            state = "cancelled" if self.cancelled() else "failed" if self.exception() else "done"
        return f"<Future of {self._task.subject}: {state}>"

    def __reduce__(self) -> Any:
        raise TypeError("a future stays in the notebook; pass its .result()")


class _FutureTask:
    """Sees one future's task through."""

    def __init__(
        self, future: Future[Any], service: "Service", key: int, subject: str, holdings: Holdings
    ) -> None:
        self.subject = subject
        self.may_exit = False
        self.task = Task(key, self, holdings)
        self._future: Future[Any] | None = future
        self._service = service
        self._deaths: list[errors.Death] = []

    def forget(self) -> None:
        """Drop the future, so that its result is freed with it and not at the next collection."""
        self._future, self.task.holdings = None, NO_HOLDINGS

    def ended(self, task: Task, done: Done, result: Payload) -> None:
        self._service.callback_thread.do(partial(self._finish, task.rank, done, result))

    def lost(self, task: Task, rank: int, reason: str) -> None:
        """The head tries it again by itself."""
        self._deaths.append(death := errors.Death(rank, reason))
        if len(self._deaths) >= errors.MOST_TRIES or not self._service.has_workers():
            self._service.dispatcher.cancel([task])
            self.failed(task, errors.killer_error(self.subject, self._deaths))
        else:
            self._service.callback_thread.do(partial(say, errors.retry_note(death), error=True))

    def failed(self, task: Task, error: PoolError) -> None:
        if isinstance(error, WorkerLostError):
            error = errors.BrokenWorkers(str(error), error.reasons)
        self._service.callback_thread.do(partial(self._settle, None, error))

    def _finish(self, rank: int, done: Done, payload: Payload) -> None:
        self._service.runner.records.catch_up()
        if (failure := done.failure) is None:
            try:
                result = unpack(payload)
            except BaseException as error:  # a module that it imports may even exit
                self._settle(None, errors.unreadable_error(error, f"the result of {self.subject}"))
                return
            self._service.report_changes(done.changed, self.subject)
            self._settle(result, None)
        elif failure.doing:
            self._settle(None, errors.transfer_error(failure, rank, self.subject))
        else:
            self._settle(
                None, errors.original_error(failure, rank, self.subject, may_exit=self.may_exit)
            )

    def _settle(self, result: object, error: BaseException | None) -> None:
        with contextlib.suppress(concurrent.futures.InvalidStateError):  # cancelled meanwhile
            if (future := self._future) is not None and error is not None:
                future.set_exception(error)
            elif future is not None:
                future.set_result(result)


class Executor(concurrent.futures.Executor):
    """A standard executor on the pool.

    Shutting it down concerns its own futures, and leaves the pool open.
    """

    def __init__(self, submit: Callable[..., concurrent.futures.Future[Any]]) -> None:
        self.is_shut_down = False
        self._submit = submit
        self._pending: set[concurrent.futures.Future[Any]] = set()
        self._lock = threading.Lock()
        if running_shell() is None:  # a script waits at its end, as for any executor
            atexit.register(_await_at_exit, os.getpid(), self._pending)

    def submit(
        self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> concurrent.futures.Future[T]:
        with self._lock:
            if self.is_shut_down:
                raise RuntimeError("This executor was shut down. `p.executor` gives a new one.")
            future = self._submit(fn, *args, **kwargs)
            self._pending.add(future)
        future.add_done_callback(self._pending.discard)
        return future

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        **options: Any,
    ) -> Iterator[T]:
        if chunksize < 1:
            raise ValueError("chunksize must be 1 or more")
        if chunksize == 1:
            return super().map(fn, *iterables, timeout=timeout, **options)
        rows = list(listed(zip(*iterables, strict=False)))
        chunks = [rows[at : at + chunksize] for at in range(0, len(rows), chunksize)]
        lists = super().map(partial(_call_each, fn), chunks, timeout=timeout, **options)
        return (result for results in lists for result in results)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock:
            self.is_shut_down = True
        pending = list(self._pending)
        if cancel_futures:
            for future in [future for future in pending if not future.running()]:
                future.cancel()
        if wait:
            concurrent.futures.wait(pending)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None and issubclass(kind, KeyboardInterrupt):
            for future in list(self._pending):  # or the interrupt would seem to do nothing
                future.cancel()
        self.shutdown()


def _await_at_exit(pid: int, pending: set[concurrent.futures.Future[Any]]) -> None:
    was_interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    if pid == os.getpid() and not was_interrupted:
        concurrent.futures.wait(list(pending))


def _call_each(fn: Callable[..., T], rows: list[tuple[Any, ...]]) -> list[T]:
    return [fn(*row) for row in rows]


class CallbackThread:
    """The thread on which futures finish and the user's callbacks run, in order of arrival.

    The I/O thread must not: it would stop answering while a callback or an unpickling took its
    time.
    """

    def __init__(self) -> None:
        self._callbacks: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._has_retired = False
        self._thread = threading.Thread(target=self._run, name="pool callbacks", daemon=True)
        self._thread.start()

    @property
    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    def do(self, callback: Callable[[], object]) -> None:
        with self._lock:
            if not self._has_retired:
                self._callbacks.put(callback)
                return
        callback()

    def catch_up(self, seconds: float | None = None) -> None:
        """Wait for the errands given so far."""
        if not self.is_current:
            reached: queue.SimpleQueue[None] = queue.SimpleQueue()  # safe against interrupts
            self.do(lambda: reached.put(None))
            with contextlib.suppress(queue.Empty):
                reached.get(timeout=seconds)

    def retire(self) -> None:
        with self._lock:
            self._has_retired = True
            self._callbacks.put(None)

    def _run(self) -> None:
        while (callback := self._callbacks.get()) is not None:
            try:
                callback()
            except BaseException:
                with contextlib.suppress(Exception):  # the user may have closed sys.stderr
                    say(f"A callback failed:\n{traceback.format_exc(-8)}", error=True)
            del callback
