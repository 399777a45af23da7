"""Everything that one pool needs for tasks. It starts with the first of them."""

import functools
import inspect
import itertools
import time
from collections.abc import Sequence
from typing import Any

from pool._client.blocks.runner import Runner, main_namespace
from pool._client.output import LiveLine, running_shell
from pool._common.errors import PoolClosedError, PoolError, warn
from pool._protocol.work import RESULT, Parcel
from pool._tasks.client import errors, queues
from pool._tasks.client.dispatcher import Dispatcher
from pool._tasks.client.errors import describe_call, name_of
from pool._tasks.client.futures import CallbackThread, Future
from pool._tasks.client.holdings import Holdings, find_holdings
from pool._tasks.client.items import generators_in
from pool._tasks.mutation import fingerprint
from pool._tasks.packing import SCOPE, Namespace, TaskPacker, pack_for_task, parts_of
from pool._tasks.protocol import Seed
from pool._tasks.worker.work import Call
from pool._transport.mailbox import Payload

_QUIET_SECONDS = 1.0


class Service:
    """Joins the dispatcher, the callback thread and the queues of one pool."""

    def __init__(self, runner: Runner, seed: int | None) -> None:
        self.runner = runner
        self.dispatcher = Dispatcher(runner)
        runner.workers.on_put = queues.Arrivals().add
        self.callback_thread = CallbackThread()
        # A callback must go on being called when nothing else refers to its queue.
        self.callback_queues: list[queues.Queue] = []
        self._seed = seed
        self._counts = {"loop": itertools.count(), "future": itertools.count()}
        self._last_generators: set[bytes] = set()
        self._cell: int | None = None
        self._shared_generators: set[tuple[object, bytes]] = set()  # reported in that cell
        self._reported: set[tuple[str, str]] = set()

    def next_seed(self, kind: str) -> Seed | None:
        return (
            None if self._seed is None else Seed(self._seed, f"{kind} {next(self._counts[kind])}")
        )

    def has_workers(self) -> bool:
        workers = self.dispatcher.head.status.workers.values()
        return any(not info.is_down for info in workers)

    def pack(
        self, value: object, namespace: Namespace, what: str, first: Sequence[object] = ()
    ) -> tuple[Payload, TaskPacker]:
        """Pickle part of a task. An error calls it `what`."""
        return pack_for_task(value, namespace, self.runner.variable_cache.definitions, what, first)

    def holdings(self, *packers: TaskPacker) -> Holdings:
        return find_holdings(self.runner, self.dispatcher.snapshots, *packers)

    def submit(self, call: functools.partial[Any], subject: str | None = None) -> Future[Any]:
        self._check_generators(call)
        namespace = namespace_of(call.func)
        work, what = (
            Call(call, SCOPE, self.next_seed("future")),
            "The function or one of its arguments",
        )
        payload, packer = self.pack(work, namespace, what, parts_of(call, namespace))
        shipment = self.dispatcher.snapshots.freeze(Parcel(RESULT, None), payload, packer.cuts)
        subject = subject or describe_call(call)
        future: Future[Any] = Future(self, subject, shipment, self.holdings(packer))
        self.dispatcher.add(future._task.task)
        return future

    def _check_generators(self, call: functools.partial[Any]) -> None:
        """Warn of a random generator that each task would get a copy of.

        Warns once in a cell for each function and generator.
        """
        owner = getattr(call.func, "__self__", None)
        holders = (call.args, call.keywords, dict(getattr(owner, "__dict__", {})))
        states = {fingerprint(found) for holder in holders for found in generators_in(holder)}
        repeated, self._last_generators = states & self._last_generators, states
        if not repeated:
            return
        if (cell := getattr(running_shell(), "execution_count", None)) != self._cell:
            self._cell, self._shared_generators = cell, set()
        # By its code, since a list may make a lambda for each future.
        function = getattr(call.func, "__code__", None) or name_of(call)
        if new := {(function, state) for state in repeated} - self._shared_generators:
            self._shared_generators |= new
            warn(
                "This future gets the same random generator as the last, so both draw the same "
                "numbers. Use `spmd.rng`, or give each its own with `rng.spawn(n)`.",
                "submit",
            )

    def report_changes(self, names: list[str], subject: str) -> None:
        """Warn that a task has changed its copy of a variable.

        Once for each function and variable, however many futures there are.
        """
        for name in names:
            if (key := (subject.partition("(")[0], name)) not in self._reported:
                self._reported.add(key)
                try:
                    warn(
                        f"{subject} changed a worker's copy of {name}, and the notebook's is as "
                        "it was. Return what you need.",
                        "submit",
                    )
                except Exception as error:  # it must not keep the future pending
                    # Unless it was made an error, it could not be printed, and nor could that.
                    if isinstance(error, Warning):
                        self.callback_thread.do(functools.partial(_raise, error))

    def make_way(self, ranks: list[int]) -> None:
        """Wait until those workers are free for a block, which goes ahead of queued tasks."""
        dispatcher = self.dispatcher
        if not dispatcher.open and not dispatcher.running:
            return

        def busy() -> list[int]:
            stuck = dispatcher.stuck()
            return [rank for rank in ranks if rank in dispatcher.running and rank not in stuck]

        dispatcher.head.call(lambda: None)  # from now on, it sees that they are reserved
        line, began = LiveLine(), time.monotonic()
        try:
            while not dispatcher.head.wait_until(lambda: not busy(), 0.2):
                if (waited := time.monotonic() - began) > _QUIET_SECONDS and (left := busy()):
                    clock = f"{waited:.0f} s; interrupt to stop waiting, then cancel() them"
                    line.show(errors.waiting_note(left), clock)
        finally:
            line.erase()
        if stuck := sorted({*dispatcher.stuck()} & {*ranks}):
            raise errors.stuck_error(stuck)

    def abandon(self, error: PoolError) -> None:
        self.dispatcher.fail_all(error)
        self.dispatcher.head.call(lambda: None)
        self.callback_thread.catch_up(2)

    def close(self) -> None:
        self.abandon(PoolClosedError("The pool was closed before this had finished."))
        self.callback_thread.retire()


def _raise(error: Exception) -> None:
    raise error


def namespace_of(function: object) -> Namespace:
    """The notebook that `function` comes from, which in a test or an app need not be __main__."""
    while isinstance(function, functools.partial):
        function = function.func
    found = getattr(function, "__globals__", {}) if inspect.isroutine(function) else {}
    return found if found.get("__name__") == "__main__" else main_namespace()
