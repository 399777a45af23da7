"""A pool's tasks, as its session sees them. They cost nothing until the first one."""

import contextlib
import functools
import operator
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import TYPE_CHECKING, Any

from pool._client.output import say
from pool._client.session import Feature, Session
from pool._common.errors import ConfigError, PoolError, WorkerLostError
from pool._common.ranks import plural
from pool._tasks.protocol import Seed

if TYPE_CHECKING:
    from pool._client.blocks.runner import Runner
    from pool._tasks.client import futures
    from pool._tasks.client.service import Service

_starting = threading.Lock()


class TaskFeature(Feature):
    """Starts the task service on demand, and keeps it out of the way of blocks."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._service: Service | None = None
        self._executor: futures.Executor | None = None

    def service(self) -> "Service":
        """Wait for the workers, and start the service if this is its first use."""
        self._session.head.refuse_if_inherited()
        return self._start(self._session.prepare_for_work())

    def _start(self, runner: "Runner") -> "Service":
        with _starting:
            if self._service is None:
                from pool._tasks.client.service import Service

                self._service = Service(runner, self._session.options.seed)
        return self._service

    def loop_options(self, workers: int | None, seed: int | None) -> tuple[int, Seed | None]:
        """How many workers a loop may use at once, and its seed."""
        service = self.service()
        for name, value, least in (("workers", workers, 1), ("seed", seed, 0)):
            if value is not None and not (hasattr(value, "__index__") and value >= least):
                raise ConfigError(f"{name} must be a whole number, {least} or more, not {value!r}.")
        chosen = service.next_seed("loop") if seed is None else Seed(operator.index(seed), "own")
        return workers or sys.maxsize, chosen

    def executor(self) -> Executor:
        from pool._tasks.client import futures

        def submit(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
            return self.service().submit(functools.partial(fn, *args, **kwargs), may_exit=True)

        if self._executor is None or self._executor.is_shut_down:
            self._executor = futures.Executor(submit)
        return self._executor

    def joblib(self) -> contextlib.AbstractContextManager[object]:
        try:
            import joblib

            from pool._tasks.client.joblib_backend import Backend
            from pool._tasks.constant import Constant, FunctionConstant
        except (ImportError, AttributeError) as error:
            raise PoolError(
                f"p.joblib() needs joblib 1.5 or later ({error}). Install it."
            ) from None

        def submit(batch: Callable[[], Any]) -> Future[Any]:
            subject = "a batch of joblib's calls"
            return self.service().submit(functools.partial(batch), subject, may_exit=True)

        def once_on_each(function: Callable[[], Any]) -> Constant[Any]:
            return FunctionConstant(self.service(), function)

        self.service()
        configured: contextlib.AbstractContextManager[object] = joblib.parallel_config(
            backend=Backend(submit, once_on_each, self._session.size)
        )
        return configured

    def after_attach(self) -> None:
        if (welcome := self._session.head.welcome) and welcome.futures:
            self._start(self._session.runner).adopt_kept()
            say(f"It has {plural(welcome.futures, 'future')}: pool.current().futures()")

    def tidy(self) -> None:
        if self._service:
            self._service.tidy()

    def before_block(self, ranks: list[int]) -> None:
        if self._service:
            self._service.make_way(ranks)

    def before_restart(self) -> None:
        if self._service:
            self._service.abandon(
                WorkerLostError("The pool was restarted before this had finished. Run it again.")
            )

    def running(self) -> list[int]:
        """The ranks that have a task now."""
        return list(self._service.dispatcher.running) if self._service else []

    def stuck(self) -> list[int]:
        return self._service.dispatcher.stuck() if self._service else []

    def was_used(self) -> bool:
        return bool(self._service and self._service.dispatcher.was_used())

    def close(self) -> None:
        if self._service:
            self._service.close(is_leaving=self._session.is_leaving)
