"""The notebook's account of its tasks: which wait, which run where, and which were lost."""

import contextlib
import itertools
import socket
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from pool._client import reports
from pool._client.blocks.runner import Runner
from pool._common.errors import PoolError, TransferError
from pool._ipyparallel.client import Tickets
from pool._protocol.blocks import ClientEnvironment
from pool._serialization.definitions import process_token
from pool._tasks.client import errors
from pool._tasks.protocol import (
    Cancel,
    Claim,
    ClientAddress,
    Ended,
    EndLoop,
    LoopEnded,
    Proceed,
    Put,
    Reached,
    RunTask,
    Share,
    TicketUsed,
)
from pool._transport.addresses import Peer
from pool._transport.mailbox import SMALL_BYTES, Mailbox, Payload, size_of
from pool._transport.shared_memory import Segment, memory_domain

# A cancelled task that has not stopped by then makes its worker count as stuck.
STOP_SECONDS = 1.1
_numbers = itertools.count(1)


def _serve(home: ClientAddress) -> None:
    from pool._tasks.worker.serving import serve  # which only a worker has a use for

    serve(home)


class Shared:
    """What a loop's tasks have in common. Each worker gets it with its first task."""

    def __init__(self, payload: Payload) -> None:
        self.loop = next(_numbers)
        self.holders: dict[int, Claim] = {}
        self.changed: set[str] = set()
        self.segment: Segment | None = None
        self.payload = payload
        self.is_large = size_of(payload) >= SMALL_BYTES


class TaskOwner(Protocol):
    """Hears, on the I/O thread, how a task has ended."""

    def ended(self, task: "Task", ended: Ended, payload: Payload) -> None: ...
    def lost(self, task: "Task", reason: str) -> None: ...
    def failed(self, task: "Task", error: PoolError) -> None: ...


@dataclass(eq=False)
class Task:
    """One call or chunk, from its submission to its end."""

    owner: TaskOwner
    payload: Payload
    context: ClientEnvironment
    shared: Shared | None = None
    id: int = field(default_factory=_numbers.__next__)
    worker: Claim | None = None
    reached: int | None = None
    cancelled_at: float | None = None


class Dispatcher:
    """Gives waiting tasks to the workers that claim them.

    Its tables change on the I/O thread only, apart from additions to `open`.
    """

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.head = head = runner.workers.head
        self.open: dict[int, Task] = {}
        self.running: dict[int, Task] = {}  # by rank
        self.releasing: dict[int, Shared] = {}
        self.on_put: Callable[[int, Payload], None] = lambda queue, payload: None
        self._waiting: OrderedDict[int, Task] = OrderedDict()
        self._claimants: set[Claim] = set()
        self._held: set[int] = set()
        self._unclaimed = 0
        self._quiet_ticks = 0
        self._was_used = False
        own = Peer("the notebook", head.address, 0, memory_domain(socket.gethostname()))
        self._mailbox = Mailbox(head.keys, own, head.record.listen)
        self.home = ClientAddress(self._mailbox.peer, process_token())
        head.call(self._start)

    # For any thread

    def context(self) -> ClientEnvironment:
        return self.runner.context.now()._replace(peers={})

    def add(self, task: Task, *, first: bool = False) -> None:
        try:
            self.open[task.id] = task
            self.head.call_soon(lambda: self._enqueue(task, first))
        except KeyboardInterrupt:
            self.cancel([task])
            raise
        if self.head.status.ending:
            self.fail_all(self.ended_error())

    def cancel(self, tasks: Iterable[Task]) -> None:
        """Drop or stop those tasks. Their owners hear no more of them."""
        cancelled = [task for task in tasks if self.open.pop(task.id, None)]
        self.head.call_soon(lambda: self._stop(cancelled))

    def fail_all(self, error: PoolError) -> None:
        tasks = [task for key in list(self.open) if (task := self.open.pop(key, None))]
        self.head.call_soon(lambda: self._stop(tasks))
        for task in tasks:
            task.owner.failed(task, error)

    def release(self, shared: Shared) -> None:
        """End a loop on the workers.

        Each worker leaves `shared.holders` once it has reported what it changed.
        """
        self.head.call_soon(lambda: self._release(shared))

    def hold(self, ranks: Iterable[int]) -> None:
        """Start no task on these workers until the block that wants them is over."""
        if self._waiting and not self.running:  # or block after block would starve the tasks
            self.head.call(self._held.clear)
            self.head.call_soon(self._post)
            self.head.wait_until(lambda: self.running or not self._waiting, 0.25)
        self.head.call(lambda: self._held.update(ranks))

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
        assert self.head.welcome is not None
        port, serve = self.head.welcome.client_info["task"], partial(_serve, self.home)
        self._tickets = Tickets(self.head.keys, port, serve, self._ticket_failed)
        self.head.read(self._tickets.socket, self._tickets.read_replies)
        self.head.read(self._mailbox.socket, self._receive)
        self.head.on_status.append(self._state_changed)
        self.head.on_tick.append(self._tick)

    def _enqueue(self, task: Task, first: bool) -> None:
        if task.id in self.open:
            self._was_used = True
            self._waiting[task.id] = task
            self._waiting.move_to_end(task.id, last=not first)
            self._post()

    def _stop(self, tasks: list[Task]) -> None:
        for task in tasks:
            self._waiting.pop(task.id, None)
            task.payload = []
            if task.worker is not None and self.running.get(task.worker.rank) is task:
                task.cancelled_at = time.monotonic()
                self._send(task.worker, Cancel(task.id))

    def _end_hold(self) -> None:
        if not self.runner.is_running:
            self._held.clear()

    def _post(self) -> None:
        """Keep a ticket for each worker in the scheduler, whose own queue cannot be recalled."""
        self._end_hold()
        if len(self._waiting) <= self._unclaimed:
            return
        workers, size = self.runner.workers, len(self.head.status.workers)
        if self._unclaimed >= size:
            return
        unfit = {*self._held, *self.stuck()}
        takers = [workers.identity(r) for r in range(size) if workers.is_free(r) and r not in unfit]
        while takers and self._unclaimed < min(len(self._waiting), size):
            self._tickets.post(takers if len(takers) < size else [])
            self._unclaimed += 1

    def _tick(self) -> None:
        self._quiet_ticks = self._quiet_ticks + 1 if self._waiting else 0
        # Tickets are lost with an engine, or wait behind other work there. Spare ones pile up in
        # the scheduler, so they come only while no worker claims, and ever more slowly.
        if self._quiet_ticks > 1 and self._quiet_ticks.bit_count() == 1:
            workers = self.head.status.workers
            idle = sum(self.runner.workers.is_free(r) for r in workers if r not in self.running)
            self._unclaimed = max(0, min(self._unclaimed, len(self._waiting)) - idle)
            if not self.running:
                try:
                    self._mailbox.require_spare_files()
                except TransferError as error:
                    self.fail_all(error)
        if self._waiting and not self.runner.is_running:  # a repair is over before this holds
            self.fail_if_stranded()
        self._post()

    def fail_if_stranded(self) -> None:
        """Fail the tasks that wait for workers which will never take them."""
        workers, stuck = self.head.status.workers, self.stuck()
        reasons = {}
        for rank, info in workers.items():
            if info.is_down:
                reasons[rank] = info.reason
            elif rank in stuck or info.identity in self.runner.workers.busy:
                reasons[rank] = "it is still running code that could not be interrupted"
        # Code that was only slow to stop gets a few seconds more.
        patient = any(info.is_ready for info in workers.values())
        if len(reasons) == len(workers) and not (patient and self._quiet_ticks < 12):
            self.fail_all(errors.stranded_error(reasons, workers))

    def _state_changed(self) -> None:
        workers = self.runner.workers
        if self.head.status.ending:
            self.fail_all(self.ended_error())
            self.running.clear()
            if self.head.is_closed:
                self._mailbox.close()
            return

        def is_gone(claim: Claim) -> bool:
            info = workers.info(claim.rank)
            return info.identity != claim.identity or not info.is_ready

        for rank, task in list(self.running.items()):
            if task.worker is not None and is_gone(task.worker):
                if not workers.holds(rank, task.worker.identity):
                    del self.running[rank]
                else:  # it is only suspended, and must not finish what another will redo
                    self._stop([task])
                if self.open.pop(task.id, None):
                    task.owner.lost(task, workers.info(rank).reason or "it was replaced")
        for shared in self.releasing.values():
            shared.holders = {r: c for r, c in shared.holders.items() if not is_gone(c)}
        self._claimants = {c for c in self._claimants if workers.holds(c.rank, c.identity)}
        self._mailbox.keep_only([claim.peer for claim in self._claimants])
        if not self.running:
            self._mailbox.recall_segments()
        self._unclaimed = self._quiet_ticks = 0
        self._post()

    def _ticket_failed(self, text: str) -> None:
        self.fail_all(
            PoolError(f"A worker could not start a task ({text}). %pool logs may say more.")
        )

    def _send(self, worker: Claim, label: object, payload: Payload | None = None) -> bool:
        try:
            self._mailbox.send([worker.peer], label, payload or [])
        except (TransferError, MemoryError) as error:
            self.fail_all(TransferError(str(error) or "The notebook is out of memory."))
            return False
        return True

    def _receive(self) -> None:
        for label, payload in itertools.islice(self._mailbox.receive(), 100):
            match label:
                case TicketUsed(claim):
                    self._unclaimed = max(0, self._unclaimed - 1)
                    self._answer(claim)
                case Claim():
                    self._answer(label)
                case Ended():
                    self._ended(label, payload)
                case Reached(key, position):
                    for task in self.running.values():
                        if task.id == key and task.worker is not None:
                            task.reached = position
                            self._send(task.worker, Proceed())
                case LoopEnded(loop, rank, changed) if loop in self.releasing:
                    self.releasing[loop].changed.update(changed)
                    self.releasing[loop].holders.pop(rank, None)
                    self.head.notify()
                case Put(queue):
                    self.on_put(queue, payload)

    def _answer(self, claim: Claim) -> None:
        self._claimants.add(claim)
        self._quiet_ticks = 0
        self._end_hold()
        while self._waiting and next(iter(self._waiting)) not in self.open:
            self._waiting.popitem(last=False)
        is_there = self.runner.workers.holds(claim.rank, claim.identity)
        if self._waiting and is_there and claim.rank not in self._held:
            self._grant(self._waiting.popitem(last=False)[1], claim)
        else:
            self._send(claim, Proceed())
        self._post()

    def _grant(self, task: Task, claim: Claim) -> None:
        task.worker, self.running[claim.rank] = claim, task
        # The task takes the worker into its own folder, so the next block must bring it back.
        known = self.runner.context.known
        if claim.identity in known and known[claim.identity]._replace(peers={}) != task.context:
            del known[claim.identity]
        shared = task.shared
        if shared is not None and shared.holders.get(claim.rank) != claim:
            shared.holders[claim.rank] = claim
            self._share(shared, claim)
        loop = None if shared is None else shared.loop
        self._send(claim, RunTask(task.id, loop, task.context), task.payload)
        self.head.notify()

    def _share(self, shared: Shared, claim: Claim) -> None:
        """Send what a loop's tasks have in common.

        The workers on this host all map one copy, whenever they join the loop.
        """
        if shared.is_large and self._mailbox.shares_memory(claim.peer):
            with contextlib.suppress(OSError):
                shared.segment = shared.segment or Segment(shared.payload)
                self._send(claim, Share(shared.loop, shared.segment.handle))
                return
        self._send(claim, Share(shared.loop, None), shared.payload)

    def _ended(self, ended: Ended, payload: Payload) -> None:
        for rank, task in self.running.items():
            if task.id == ended.task:
                del self.running[rank]
                task.payload = []
                if self.open.pop(task.id, None):
                    task.owner.ended(task, ended, payload)
                self.head.notify()
                break
        if not self.running:
            self._mailbox.recall_segments()

    def _release(self, shared: Shared) -> None:
        self.releasing = {loop: s for loop, s in self.releasing.items() if s.holders}
        self.releasing[shared.loop] = shared
        shared.payload, shared.segment = [], None
        for claim in list(shared.holders.values()):
            self._send(claim, EndLoop(shared.loop))
        self._state_changed()
