"""`Pool`'s methods for futures and loops."""

import concurrent.futures
import contextlib
import functools
import operator
import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from pool._api.upkeep import UpkeepMethods
from pool._client.blocks.runner import main_namespace
from pool._common.errors import ConfigError, PoolError, WorkerLostError
from pool._tasks.protocol import Seed

if TYPE_CHECKING:
    from pool._tasks.client.futures import Executor
    from pool._tasks.client.queues import Queue
    from pool._tasks.client.service import Service

P = ParamSpec("P")
T = TypeVar("T")

_starting = threading.Lock()


class TaskMethods(UpkeepMethods):
    _service: "Service | None" = None
    _executor: "Executor | None" = None

    def _tasks(self) -> "Service":
        self._head.refuse_if_inherited()
        self.wait()
        with _starting:
            if self._service is None:
                from pool._tasks.client.service import Service

                self._service = Service(self._runner, self._options.seed)
                self._cleanups.callback(self._service.close)
                self._reminders.signs_of_use.append(self._service.dispatcher.was_used)
        self._reminders.before_block()
        return self._service

    def _stuck(self) -> list[int]:
        in_tasks = self._service.dispatcher.stuck() if self._service else []
        ready = {r for r, facts in self._head.state["workers"].items() if facts["state"] == "ready"}
        return sorted({*super()._stuck(), *ready.intersection(in_tasks)})

    def restart(self) -> None:
        """Replace every worker, inside the same job. Their variables and futures are lost."""
        if self._service is not None:
            self._service.abandon(
                WorkerLostError("The pool was restarted before this had finished. Run it again.")
            )
        super().restart()

    def _loop_options(self, workers: int | None, seed: int | None) -> tuple[int, Seed | None]:
        service = self._tasks()
        for name, value, least in (("workers", workers, 1), ("seed", seed, 0)):
            if value is not None and not (hasattr(value, "__index__") and value >= least):
                raise ConfigError(f"{name} must be a whole number, {least} or more, not {value!r}.")
        chosen = service.next_seed("loop") if seed is None else Seed(operator.index(seed), "own")
        return min(workers or self.size, self.size), chosen

    def parfor(
        self,
        source: str,
        namespace: dict[str, Any] | None = None,
        *,
        workers: int | None = None,
        seed: int | None = None,
        progress: bool = True,
    ) -> None:
        """Run the `for` loop in `source` as `%%parfor` does, on at most `workers` at a time.

        Its variables are those of `namespace`: by default the notebook's, or the main script's.
        """
        from pool._tasks.parfor import run_parfor

        most, chosen = self._loop_options(workers, seed)
        variables = main_namespace() if namespace is None else namespace
        run_parfor(self._tasks(), source, variables, chosen, workers=most, progress=progress)

    def map(
        self,
        fn: Callable[..., T],
        /,
        *iterables: Iterable[Any],
        workers: int | None = None,
        seed: int | None = None,
        progress: bool = True,
    ) -> list[T]:
        """`list(map(fn, *iterables))`, computed on at most `workers` at a time."""
        from pool._tasks.client.mapping import run_map

        _require_function(fn, "map(fn, items)")
        most, chosen = self._loop_options(workers, seed)
        return run_map(self._tasks(), fn, iterables, chosen, workers=most, progress=progress)

    def submit(
        self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> concurrent.futures.Future[T]:
        """Start `fn(*args, **kwargs)` on some worker. Its future can cancel it at any time."""
        _require_function(fn, "submit(fn, x), not submit(fn(x))")
        return self._tasks().submit(functools.partial(fn, *args, **kwargs))

    @property
    def executor(self) -> concurrent.futures.Executor:
        """A standard executor on the workers. Shutting it down leaves the pool open."""
        from pool._tasks.client.futures import Executor

        if self._executor is None or self._executor.is_shut_down:
            self._executor = Executor(self.submit)
        return self._executor

    def queue(self, callback: Callable[[Any], object] | None = None) -> "Queue":
        """A queue that workers `put` values in. The notebook `get`s them, or `callback` does."""
        from pool._tasks.client.queues import Queue

        service = self._tasks()
        if callback is None:
            return Queue(service, None)
        _require_function(callback, "queue(print)")
        service.callback_queues.append(made := Queue(service, callback))
        return made

    def joblib(self) -> contextlib.AbstractContextManager[object]:
        """Inside `with p.joblib():`, joblib and scikit-learn's `n_jobs` use the pool."""
        try:
            import joblib

            from pool._tasks.client.joblib_backend import Backend
        except (ImportError, AttributeError) as error:
            raise PoolError(
                f"p.joblib() needs joblib 1.5 or later ({error}). Install it."
            ) from None

        def submit(batch: Callable[[], Any]) -> concurrent.futures.Future[Any]:
            return self._tasks().submit(functools.partial(batch), "a batch of joblib's calls")

        self._tasks()
        configured: contextlib.AbstractContextManager[object] = joblib.parallel_config(
            backend=Backend(submit, self.size)
        )
        return configured


def _require_function(value: object, usage: str) -> None:
    if not callable(value):
        raise TypeError(f"This needs a function, as in {usage}, but got {type(value).__name__}.")
