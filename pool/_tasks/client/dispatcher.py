"""The notebook's account of its tasks, which wait in the head: where each runs, and how it ends."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

from msgspec.structs import replace

from pool._client import reports
from pool._client.blocks.runner import Runner
from pool._common.errors import PoolError
from pool._protocol.control import Acknowledged, Reserve, Submit, TaskOrder, Withdraw
from pool._protocol.work import CheckLoop, Done, Reached, RunTask, Waiting, encode_request
from pool._tasks.client import errors
from pool._tasks.client.holdings import NO_HOLDINGS, Holdings
from pool._tasks.client.snapshots import Shipment, Snapshot, Snapshots
from pool._transport.mailbox import Payload

# A cancelled task that has not stopped by then makes its worker count as stuck.
STOP_SECONDS = 1.1
# Code that was only slow to stop gets this many ticks more, before waiting tasks give up on it.
_PATIENT_TICKS = 12


@dataclass(eq=False)
class Shared:
    """What a loop's tasks have in common. Each worker loads it with its first task."""

    loop: int
    shipment: Shipment
    holdings: Holdings
    holders: set[str] = field(default_factory=set)
    unchecked: set[int] = field(default_factory=set)  # the ranks yet to say what they have changed
    changed: set[str] = field(default_factory=set)


class TaskOwner(Protocol):
    """Hears, on the I/O thread, what becomes of a task."""

    def ended(self, task: "Task", done: Done, result: Payload) -> None: ...
    def lost(self, task: "Task", rank: int, reason: str) -> None: ...
    def failed(self, task: "Task", error: PoolError) -> None: ...


@dataclass(eq=False)
class Task:
    """One call or chunk, from its submission to its end."""

    id: int
    owner: TaskOwner
    holdings: Holdings = NO_HOLDINGS
    shared: Shared | None = None
    snapshots: list[Snapshot] = field(default_factory=list)
    order: TaskOrder | None = None  # kept if the task is tried again when its result is lost
    rank: int = -1  # of the worker that runs it, or has finished it
    reached: int | None = None
    cancelled_at: float | None = None


class Dispatcher:
    """Sends tasks to the head, and follows them.

    Its tables change on the I/O thread only, apart from `open`.
    """

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.head = head = runner.workers.head
        self.snapshots = Snapshots(runner.workers)
        self.open: dict[int, Task] = {}
        self.sent: dict[int, Task] = {}  # those that the head may still have, cancelled or not
        self.running: dict[int, Task] = {}  # by rank
        self.on_kept: Callable[[int, str], Task]
        self._workers = runner.workers
        self._loops: dict[int, Shared] = {}
        self._mailed: dict[int, str] = {}  # by task: the worker whose result is on its way
        self._outgoing: list[TaskOrder] = []
        self._has_reserved = False
        self._quiet_ticks = 0
        self._was_used = False
        head.call(self._start)

    # For any thread

    def add(
        self,
        task: Task,
        call: Shipment,
        context: bytes,
        *,
        first: bool = False,
        tries: int = 1,
        subject: str = "",
    ) -> None:
        """Queue a task. One with a `subject` outlives this owner of a kept pool."""
        surroundings, shared = self.snapshots.of_context(context), task.shared
        inputs = list(task.holdings.inputs)
        request = RunTask(call.parcel, surroundings.stored.number, inputs=inputs, id=task.id)
        task.snapshots = [surroundings, *call.snapshots, *task.holdings.snapshots]
        if shared is not None:
            request.loop, request.share = shared.loop, shared.shipment.parcel
            request.has_loops_inputs = task.holdings is shared.holdings
            task.snapshots += shared.shipment.snapshots
        needs = [own.stored.number for own in task.snapshots if own.stored.handle is None]
        data, eligible = encode_request(request), task.holdings.eligible
        order = TaskOrder(task.id, data, needs, eligible, first, tries, subject)
        task.order = order if tries > 1 else None
        try:
            self.open[task.id] = task
            self.head.call_soon(partial(self._enqueue, task, order))
        except KeyboardInterrupt:
            self.cancel([task])
            raise
        if self.head.status.ending:
            self.fail_all(self.ended_error())

    def cancel(self, tasks: Iterable[Task]) -> list[Task]:
        """Drop or stop those tasks, and return the ones that were open. Owners hear no more."""
        if cancelled := [task for task in tasks if self.open.pop(task.id, None)]:
            self.head.call_soon(partial(self._stop, cancelled))
        return cancelled

    def fail_all(self, error: PoolError) -> None:
        for task in self.cancel(list(self.open.values())):
            task.owner.failed(task, error)

    def hand_over(self) -> None:
        """Wait until every task that was added is on its way to the head."""
        self.head.call(self._flush)

    def reserve(self, ranks: list[int]) -> None:
        """Start no task on these workers until the block that wants them is over."""
        self.head.call_soon(self._flush)
        self.head.request(Reserve(ranks), Acknowledged)
        self._has_reserved = True

    def release(self, shared: Shared) -> None:
        """End a loop on the workers. Each leaves `shared.unchecked` once it has reported."""
        self.head.call(lambda: self._workers.send(shared.holders, CheckLoop(id=shared.loop)))

    def forget(self, shared: Shared) -> None:
        for table in (self._loops, self._workers.awaited):
            self.head.call_soon(partial(table.pop, shared.loop, None))

    def stuck(self) -> list[int]:
        limit = time.monotonic() - STOP_SECONDS - self.head.round_trip
        return [r for r, task in list(self.running.items()) if (task.cancelled_at or limit) < limit]

    def was_used(self) -> bool:
        used, self._was_used = self._was_used, False
        return used or bool(self.open)

    def ended_error(self) -> PoolError:
        return reports.ended_error(self.head)

    # For the I/O thread

    def _start(self) -> None:
        self._workers.on_task_event = self._hear
        self._workers.on_block_end = self._end_reservation
        self.head.on_status.append(self._state_changed)
        self.head.on_tick.append(self._tick)

    def _enqueue(self, task: Task, order: TaskOrder) -> None:
        if task.id in self.open:
            self._follow(task)
            if not self._outgoing:
                self.head.call_soon(self._flush)
            self._outgoing.append(order)

    def _follow(self, task: Task) -> None:
        self._was_used = True
        self.sent[task.id], self._workers.awaited[task.id] = task, self
        if task.shared is not None:
            self._loops[task.shared.loop], self._workers.awaited[task.shared.loop] = (
                task.shared,
                self,
            )

    def _flush(self) -> None:
        orders, self._outgoing = self._outgoing, []
        if orders:
            self.head.send_now(Submit(orders))

    def _stop(self, tasks: list[Task]) -> None:
        self._flush()
        for task in tasks:
            task.cancelled_at = time.monotonic()
            if self.running.get(task.rank) is not task:
                task.snapshots = []
        self.snapshots.tidy()  # or the withdrawal would wait behind their values
        self.head.send_now(Withdraw([task.id for task in tasks]))

    def _end_reservation(self) -> None:
        if self._has_reserved:
            self._has_reserved = False
            self.head.send(Reserve([]))

    def _hear(self, rank: int, kind: str, content: Any) -> None:
        if kind == "kept":
            task = self.open[content[0]] = self.on_kept(*content)
            self._follow(task)
        elif kind == "dropped":
            for key in content:
                self._end(key)
        elif kind == "started" and content in self.sent:
            task = self.running[rank] = self.sent[content]
            task.rank, self._quiet_ticks = rank, 0
            if task.shared is not None:
                task.shared.holders.add(self._workers.identity(rank))
                task.shared.unchecked.add(rank)
        elif kind == "lost" and content[0] in self.sent:
            self._lose(self.sent[content[0]], rank, *content[1:])
        elif kind == "mailed" and content in self.sent and self.sent[content].rank == rank:
            self._mailed[content] = self._workers.identity(rank)
            self._check_mailed()
        elif kind == "recalled" and content[0] in self.sent:
            self.sent[content[0]].rank = -1
            self.running.pop(rank, None)
            if not content[1]:
                self._end(content[0])
        self.head.notify()

    def _check_mailed(self) -> None:
        """Give up on results whose workers went while sending them. The head takes them as done."""
        for key, identity in list(self._mailed.items()):
            task = self.sent[key]
            info = self._workers.info(task.rank)
            if not info.is_well or info.identity != identity:
                del self._mailed[key]
                if order := task.order if key in self.open else None:
                    self._enqueue(task, replace(order, first=True))
                self._lose(task, task.rank, info.reason or "it was replaced", bool(order))

    def _lose(self, task: Task, rank: int, reason: str, goes_on: bool) -> None:
        task.rank, is_wanted = -1, task.id in self.open
        if self.running.get(rank) is task:
            del self.running[rank]
        if not goes_on:
            self._end(task.id)
            self.open.pop(task.id, None)
        if is_wanted:
            task.owner.lost(task, rank, reason)

    def answered(self, rank: int, answer: Done | Waiting | Reached, result: Payload) -> None:
        task = self.sent.get(answer.id)
        if isinstance(answer, Done) and (shared := self._loops.get(answer.id)):
            shared.changed.update(answer.changed)
            shared.unchecked.discard(rank)
        elif task is None or task.rank != rank:
            return  # from a worker that was given up on
        elif isinstance(answer, Reached):
            task.reached = answer.position
        elif isinstance(answer, Done):
            self._end(task.id)
            if self.open.pop(task.id, None):
                task.owner.ended(task, answer, result)
        self.head.notify()

    def _end(self, key: int) -> None:
        self._workers.awaited.pop(key, None)
        self._mailed.pop(key, None)
        if task := self.sent.pop(key, None):
            task.snapshots, task.order = [], None
            if self.running.get(task.rank) is task:
                del self.running[task.rank]

    def _tick(self) -> None:
        is_waiting = len(self.sent) > len(self.running)
        self._quiet_ticks = self._quiet_ticks + 1 if is_waiting and not self.head.is_silent else 0
        if not self.runner.is_running:  # a repair is over before this holds
            self._end_reservation()
            if self._quiet_ticks:
                self._fail_stranded()
        self.snapshots.tidy()

    def _fail_stranded(self) -> None:
        """Fail the tasks that wait for workers which will never take them."""
        workers, stuck = self.head.status.workers, self.stuck()
        if self.head.status.is_handing_over:
            return
        reasons, has_waited = {}, self._quiet_ticks >= _PATIENT_TICKS
        for rank, info in workers.items():
            if info.is_down:
                reasons[rank] = info.reason
            elif has_waited and (rank in stuck or info.identity in self._workers.busy):
                reasons[rank] = "it is still running code that could not be interrupted"
        able = {info.identity for rank, info in workers.items() if rank not in reasons}
        if not able:
            self.fail_all(errors.stranded_error(reasons, workers))
        tasks = [task for task in list(self.open.values()) if task.holdings.eligible is not None]
        for task in self.cancel(t for t in tasks if able.isdisjoint(t.holdings.eligible or ())):
            task.owner.failed(task, task.holdings.lost_error())

    def _state_changed(self) -> None:
        self._quiet_ticks = 0
        for shared in self._loops.values():
            infos = {rank: self._workers.info(rank) for rank in shared.unchecked}
            shared.unchecked = {
                rank
                for rank, info in infos.items()
                if info.is_well and info.identity in shared.holders
            }
        if self.head.status.ending:
            self.fail_all(self.ended_error())
            for key in list(self.sent):
                self._end(key)
            self.snapshots.tidy(keeps_recent=False)
        self._check_mailed()
