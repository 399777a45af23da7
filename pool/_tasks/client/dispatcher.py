"""The notebook's account of its tasks: which wait, which run where, and which were lost."""

import itertools
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from msgspec.structs import replace

from pool._client import reports
from pool._client.blocks.runner import Runner
from pool._common.errors import PoolError, TransferError
from pool._protocol.control import Abort
from pool._protocol.work import SHARE, CheckLoop, Done, Reached, RunTask, Waiting
from pool._tasks.client import errors
from pool._tasks.client.holdings import Holdings
from pool._tasks.client.snapshots import Shipment, Snapshot, Snapshots
from pool._tasks.task_queue import TaskQueue
from pool._transport.mailbox import Payload

# A cancelled task that has not stopped by then makes its worker count as stuck.
STOP_SECONDS = 1.1
# Code that was only slow to stop gets this many ticks more, before waiting tasks give up on it.
_PATIENT_TICKS = 12


@dataclass(eq=False)
class Shared:
    """What a loop's tasks have in common. Each worker gets it with its first task."""

    loop: int
    shipment: Shipment | None
    holdings: Holdings
    holders: set[str] = field(default_factory=set)
    changed: set[str] = field(default_factory=set)


class TaskOwner(Protocol):
    """Hears, on the I/O thread, how a task has ended."""

    def ended(self, task: "Task", done: Done, result: Payload) -> None: ...
    def lost(self, task: "Task", reason: str) -> None: ...
    def failed(self, task: "Task", error: PoolError) -> None: ...


@dataclass(eq=False)
class Task:
    """One call or chunk, from its submission to its end."""

    id: int
    owner: TaskOwner
    call: Shipment | None
    holdings: Holdings
    context: bytes
    shared: Shared | None = None
    rank: int = -1
    identity: str = ""  # of its worker, once it has one
    mailed: dict[int, Snapshot] = field(default_factory=dict)
    reached: int | None = None
    cancelled_at: float | None = None


class Dispatcher:
    """Gives each free worker the next task that it may run.

    Its tables change on the I/O thread only, apart from `open`.
    """

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.head = head = runner.workers.head
        self.snapshots = Snapshots(runner.workers)
        self.open: dict[int, Task] = {}
        self.running: dict[int, Task] = {}  # by rank
        self._workers = runner.workers
        self._queue = TaskQueue()
        # By identity: the loop that the worker has worked on since it last said what had changed.
        self._unchecked: dict[str, Shared] = {}
        self._checks: dict[int, tuple[int, str, Shared]] = {}  # by id, with the rank and identity
        self._quiet_ticks = 0
        self._was_used = False
        head.call(self._start)

    # For any thread

    def add(self, task: Task, *, first: bool = False) -> None:
        try:
            self.open[task.id] = task
            self.head.call_soon(partial(self._enqueue, task, first))
        except KeyboardInterrupt:
            self.cancel([task])
            raise
        if self.head.status.ending:
            self.fail_all(self.ended_error())

    def cancel(self, tasks: Iterable[Task]) -> list[Task]:
        """Drop or stop those tasks, and return the ones that were open. Owners hear no more."""
        cancelled = [task for task in tasks if self.open.pop(task.id, None)]
        self.head.call_soon(partial(self._stop, cancelled))
        return cancelled

    def fail_all(self, error: PoolError) -> None:
        for task in self.cancel(list(self.open.values())):
            task.owner.failed(task, error)

    def release(self, shared: Shared) -> None:
        """End a loop on the workers, which say what they have changed. See `is_checking`."""
        self.head.call(partial(self._release, shared))

    def is_checking(self, shared: Shared) -> bool:
        return any(loop is shared for _, _, loop in list(self._checks.values()))

    def stuck(self) -> list[int]:
        limit = time.monotonic() - STOP_SECONDS
        return [r for r, task in list(self.running.items()) if (task.cancelled_at or limit) < limit]

    def was_used(self) -> bool:
        used, self._was_used = self._was_used, False
        return used or bool(self.open)

    def ended_error(self) -> PoolError:
        return reports.ended_error(self.head)

    # For the I/O thread

    def _start(self) -> None:
        self._workers.on_free = self._dispatch
        self.head.on_status.append(self._state_changed)
        self.head.on_tick.append(self._tick)

    def _enqueue(self, task: Task, first: bool) -> None:
        if task.id in self.open:
            self._was_used = True
            self._queue.add(task.id, task.holdings.eligible, first=first)
            self._dispatch()

    def _stop(self, tasks: list[Task]) -> None:
        for task in tasks:
            self._queue.remove(task.id)
            if self.running.get(task.rank) is task:
                task.cancelled_at = time.monotonic()
                self.head.send(Abort(task.id, ranks=[task.rank]))
            else:
                task.call = None

    def _dispatch(self) -> None:
        workers, ranks = self._workers, self.head.status.workers
        if not self._queue or len(self.running) >= len(ranks):
            return
        reserved = workers.reserved if workers.reserved and self.runner.is_running else ()
        for rank in itertools.filterfalse(self.running.__contains__, ranks):
            if rank in reserved or not workers.is_free(rank):
                continue
            identity = ranks[rank].identity
            while (key := self._queue.take(identity)) is not None:
                if (task := self.open.get(key)) is not None and self._begin(task, rank, identity):
                    break
            if not self._queue:
                return

    def _begin(self, task: Task, rank: int, identity: str) -> bool:
        try:
            request = self._request(task, rank, identity)
        except (TransferError, MemoryError, OSError) as error:
            self._recall(task)
            for failed in self.cancel([task]):
                task.owner.failed(
                    failed, TransferError(str(error) or "The notebook is out of memory.")
                )
            return False
        # Asked now, so that the loop's end does not have to wait for this task.
        if (earlier := self._unchecked.get(identity)) is not None and earlier is not task.shared:
            self._check(rank, identity, earlier, ends=False)
        if task.shared is not None:
            self._unchecked[identity] = task.shared
        task.rank, task.identity, self.running[rank] = rank, identity, task
        self._quiet_ticks = 0
        self._workers.awaited[task.id] = self
        self._workers.start([identity], request, task.context)
        return True

    def _request(self, task: Task, rank: int, identity: str) -> RunTask:
        """Make the request for that worker, and mail what does not fit into it."""
        assert task.call is not None
        send = partial(self.snapshots.send, task=task.id, rank=rank, mailed=task.mailed)
        request, shared = RunTask(send(task.call), id=task.id), task.shared
        if shared is not None:
            request.loop = shared.loop
            if shared.shipment is not None and identity not in shared.holders:
                request.share = send(shared.shipment)
            elif task.holdings is shared.holdings:
                return request
        if rank in task.holdings.inputs:
            inputs, shipments = task.holdings.inputs[rank]
            request.inputs = replace(inputs, parcels=list(map(send, shipments)))
        return request

    def answered(self, rank: int, answer: Done | Waiting | Reached, result: Payload) -> None:
        task = self.running.get(rank)
        if isinstance(answer, Done) and answer.id in self._checks:
            self._checks[answer.id][2].changed.update(answer.changed)
            del self._checks[answer.id], self._workers.awaited[answer.id]
        elif task is None or task.id != answer.id:
            return
        elif isinstance(answer, Reached):
            task.reached = answer.position
        elif isinstance(answer, Done):
            for number in answer.stored:
                task.mailed[number].holders.add(task.identity)
            if task.shared is not None and SHARE in answer.loaded:
                task.shared.holders.add(task.identity)
                if task.shared.shipment is None:  # the loop has ended meanwhile
                    self._release(task.shared)
            self._end(task)
            if self.open.pop(task.id, None):
                task.owner.ended(task, answer, result)
            self._dispatch()
        self.head.notify()

    def _end(self, task: Task) -> None:
        del self.running[task.rank], self._workers.awaited[task.id]
        task.call = None
        self._recall(task)

    def _recall(self, task: Task) -> None:
        task.mailed.clear()
        self._workers.mailbox.recall_segments(lambda label: label[0] == task.id)

    def _check(self, rank: int, identity: str, shared: Shared, *, ends: bool) -> None:
        key = self._workers.new_task_id()
        self._checks[key], self._workers.awaited[key] = (rank, identity, shared), self
        self._workers.send([identity], CheckLoop(shared.loop, ends, id=key))
        del self._unchecked[identity]

    def _release(self, shared: Shared) -> None:
        shared.shipment, holders, shared.holders = None, shared.holders, set()
        for rank, info in self.head.status.workers.items():
            if self._unchecked.get(info.identity) is shared:
                if info.is_ready and rank not in self.running:
                    self._check(rank, info.identity, shared, ends=True)
                    holders.discard(info.identity)
                else:
                    del self._unchecked[info.identity]
        self._workers.send(holders, CheckLoop(shared.loop, True, id=self._workers.new_task_id()))

    def _tick(self) -> None:
        self._quiet_ticks = self._quiet_ticks + 1 if self._queue else 0
        if self._queue and not self.runner.is_running:  # a repair is over before this holds
            self._fail_stranded()
        self._dispatch()
        self.snapshots.tidy()

    def _fail_stranded(self) -> None:
        """Fail the tasks that wait for workers which will never take them."""
        workers, stuck = self.head.status.workers, self.stuck()
        reasons, has_waited = {}, self._quiet_ticks >= _PATIENT_TICKS
        for rank, info in workers.items():
            if info.is_down:
                reasons[rank] = info.reason
            elif has_waited and (rank in stuck or info.identity in self._workers.busy):
                reasons[rank] = "it is still running code that could not be interrupted"
        able = {info.identity for rank, info in workers.items() if rank not in reasons}
        if not able:
            self.fail_all(errors.stranded_error(reasons, workers))
        elif stranded := self._queue.stranded(able):
            for task in self.cancel(filter(None, map(self.open.get, stranded))):
                task.owner.failed(task, task.holdings.lost_error())

    def _state_changed(self) -> None:
        workers = self._workers
        if self.head.status.ending:
            self.fail_all(self.ended_error())
            self.running.clear()
            self.snapshots.tidy()
            return

        def is_gone(rank: int, identity: str) -> bool:
            return workers.identity(rank) != identity or not workers.info(rank).is_ready

        for rank, task in list(self.running.items()):
            if is_gone(rank, task.identity):
                if not workers.holds(rank, task.identity):
                    self._end(task)
                    self._unchecked.pop(task.identity, None)
                elif task.cancelled_at is None:
                    self._stop([task])  # it is only suspended, and another will redo its work
                if self.open.pop(task.id, None):
                    task.owner.lost(task, workers.info(rank).reason or "it was replaced")
        for key, (rank, identity, _) in list(self._checks.items()):
            if is_gone(rank, identity):
                del self._checks[key], workers.awaited[key]
        self._quiet_ticks = 0
        self._dispatch()
