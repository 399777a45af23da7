"""Everything that one pool needs for tasks. It starts with the first of them."""

import functools
import inspect
import itertools
import time
import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any

from pool._client.blocks.runner import Runner, main_namespace
from pool._client.output import LiveLine
from pool._common.errors import PoolClosedError, PoolError, warn
from pool._common.ranks import sentence
from pool._protocol.control import Acknowledged, ReplayTasks, Withdraw
from pool._protocol.work import RESULT, Parcel
from pool._tasks.client import errors, queues
from pool._tasks.client.dispatcher import Dispatcher, Task
from pool._tasks.client.errors import describe_call
from pool._tasks.client.futures import CallbackThread, Future
from pool._tasks.client.generators import DRAWN_TWICE, SentGenerators
from pool._tasks.client.holdings import NO_HOLDINGS, Holdings, find_holdings
from pool._tasks.packing import SCOPE, Namespace, TaskPacker, pack_for_task, parts_of
from pool._tasks.protocol import Seed
from pool._tasks.worker.work import GENERATOR, Call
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
        self.generators = SentGenerators()
        self._futures: dict[weakref.ref[Future[Any]], int] = {}  # each with its task's id
        self._dropped: deque[weakref.ref[Future[Any]]] = deque()
        self._adopted: list[Future[Any]] = []  # until the user has them
        if not runner.workers.head.record.keep:  # a kernel that exits drops its futures too
            runner.workers.head.on_tick.append(self.tidy)
        self._reported: set[tuple[str, str]] = set()

    def next_seed(self, kind: str) -> Seed | None:
        return (
            None if self._seed is None else Seed(self._seed, f"{kind} {next(self._counts[kind])}")
        )

    def has_workers(self) -> bool:
        workers = self.dispatcher.head.status.workers.values()
        return any(not info.is_down for info in workers)

    def pack(
        self,
        value: object,
        namespace: Namespace,
        what: str,
        first: Sequence[object] = (),
        present: Sequence[object] = (),
    ) -> tuple[Payload, TaskPacker]:
        """Pickle part of a task, as `Packer.pack` does. An error calls it `what`."""
        defined = self.runner.variable_cache.definitions
        return pack_for_task(value, namespace, defined, what, first, present)

    def holdings(self, *packers: TaskPacker) -> Holdings:
        return find_holdings(self.runner, self.dispatcher.snapshots, *packers)

    def submit(
        self, call: functools.partial[Any], subject: str | None = None, *, may_exit: bool = False
    ) -> Future[Any]:
        namespace = namespace_of(call.func)
        work, what = (
            Call(call, SCOPE, self.next_seed("future")),
            "The function or one of its arguments",
        )
        payload, packer = self.pack(work, namespace, what, parts_of(call, namespace))
        if packer.generators:
            work.generators = self.generators.repeated(packer.generators)
            if not self.generators.check_arguments(call) and work.generators:
                payload, packer = self.pack(work, namespace, what)
        shipment = self.dispatcher.snapshots.freeze(Parcel(RESULT, None), payload, packer.cuts)
        subject = subject or describe_call(call)
        future = self._new_future(self.runner.workers.new_task_id(), subject, self.holdings(packer))
        future._task.may_exit = may_exit
        self.dispatcher.add(
            future._task.task,
            shipment,
            self.runner.context.pickled(),
            tries=errors.MOST_TRIES,
            subject=subject if self.dispatcher.head.record.keep else "",
        )
        return future

    def _new_future(self, key: int, subject: str, holdings: Holdings) -> Future[Any]:
        future: Future[Any] = Future(self, key, subject, holdings)
        # The callback runs no Python code, where an interrupt would be printed and lost.
        self._futures[weakref.ref(future, self._dropped.append)] = key
        return future

    def futures(self) -> list[Future[Any]]:
        found = [future for ref in list(self._futures) if (future := ref()) is not None]
        self._adopted.clear()
        return found

    def adopt_kept(self) -> None:
        """Take over the futures that earlier owners have left."""

        def adopt(key: int, subject: str) -> Task:
            self._adopted.append(future := self._new_future(key, subject, NO_HOLDINGS))
            return future._task.task

        self.dispatcher.on_kept = adopt
        self.dispatcher.head.request(ReplayTasks(), Acknowledged)
        self.callback_thread.catch_up()

    def tidy(self) -> None:
        """Have the head free the results of the futures that the notebook has let go of."""
        keys = [self._futures.pop(self._dropped.popleft()) for _ in range(len(self._dropped))]
        if keys and self.dispatcher.head.record.keep:
            self.dispatcher.head.send(Withdraw(results=keys))

    def report_changes(self, names: list[str], subject: str) -> None:
        """Warn that a task has changed its copy of a variable.

        Once for each function and variable, however many futures there are.
        """
        for name in names:
            if (key := (subject.partition("(")[0], name)) not in self._reported:
                self._reported.add(key)
                lost = (
                    f"changed a worker's copy of {name}, and the notebook's is as it was. Return "
                    "what you need."
                )
                try:
                    warn(
                        f"{sentence(subject)} {DRAWN_TWICE if name == GENERATOR else lost}",
                        "submit",
                    )
                except Exception as error:  # it must not keep the future pending
                    # Unless it was made an error, it could not be printed, and nor could that.
                    if isinstance(error, Warning):
                        self.callback_thread.do(functools.partial(_raise, error))

    def make_way(self, ranks: list[int]) -> None:
        """Wait until those workers are free for a block, which goes ahead of queued tasks."""
        dispatcher = self.dispatcher
        if not dispatcher.open and not dispatcher.sent:
            return

        def busy() -> list[int]:
            stuck = dispatcher.stuck()
            return [rank for rank in ranks if rank in dispatcher.running and rank not in stuck]

        dispatcher.reserve(ranks)
        line, began = LiveLine(), time.monotonic()
        try:
            while not dispatcher.head.wait_until(lambda: not busy(), 0.2):
                self.runner.prompts.attend()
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

    def close(self, *, is_leaving: bool) -> None:
        if not is_leaving:
            self.abandon(PoolClosedError("The pool was closed before this had finished."))
        else:
            self.dispatcher.hand_over()
            name, tasks = self.dispatcher.head.record.name, self.dispatcher.open
            advice = f"It goes on there: after `%pool attach {name}`, p.futures() has it."
            for task in [task for key in list(tasks) if (task := tasks.pop(key, None))]:
                task.owner.failed(task, PoolClosedError(f"The pool was detached. {advice}"))
            self.callback_thread.catch_up(2)
        self.callback_thread.retire()


def _raise(error: Exception) -> None:
    raise error


def namespace_of(function: object) -> Namespace:
    """The notebook that `function` comes from, which in a test or an app need not be __main__."""
    while isinstance(function, functools.partial):
        function = function.func
    found = getattr(function, "__globals__", {}) if inspect.isroutine(function) else {}
    return found if found.get("__name__") == "__main__" else main_namespace()
