"""The owner's tasks: which wait, which run where, and what kept futures have answered.

It opens none of them, and does no I/O itself. So they go on while the owner is away.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pool._head.spool import Spool, Stowed
from pool._head.task_queue import TaskQueue
from pool._protocol.control import (
    Abort,
    Deliver,
    ForTasks,
    ReplayTasks,
    Reserve,
    Store,
    Submit,
    TaskOrder,
    Withdraw,
    WorkerInfo,
)
from pool._protocol.messages import ANSWER_HEADER, LAST_BLOCK_ID, work_id

Event = tuple[int, str, Any]


@dataclass
class _Stored:
    """Requests that several tasks need, and the workers that have had them."""

    undo: bytes
    requests: list[bytes] = field(default_factory=list)
    holders: dict[int, str] = field(default_factory=dict)


@dataclass
class _Kept:
    """A future that outlives its owner."""

    subject: str
    answers: list[tuple[int, Stowed]] = field(default_factory=list)  # each with its rank
    losses: list[Event] = field(default_factory=list)


class Tasks:
    """Gives each free worker the next task that it may run.

    `send` reaches the nodes, and `tell` the owner.
    """

    def __init__(
        self,
        workers: Mapping[int, WorkerInfo],
        send: Callable[[Deliver | Abort], None],
        tell: Callable[[list[Event]], None],
    ) -> None:
        self.kept: dict[int, _Kept] = {}
        self.is_paused = False  # no task or block starts
        self._workers = workers
        self._send = send
        self._tell = tell
        self._queue = TaskQueue()
        self._orders: dict[int, TaskOrder] = {}  # of those that wait, or run and are still wanted
        self._tries: Counter[int] = Counter()
        self._running: dict[int, tuple[str, int]] = {}  # by rank: the identity, and the task
        self._unanswered: dict[int, set[int]] = {}  # by rank: all the work that it has been given
        self._abandoned: set[int] = set()  # of that work
        self._identities: dict[int, str] = {}
        # The well workers, as the owner last heard. It would ignore a stranger's answer.
        self._published: dict[int, str] = {}
        self._reserved: frozenset[int] = frozenset()
        self._stored: dict[int, _Stored] = {}
        self._users: Counter[int] = Counter()  # of each: its tasks, and the owner
        self._owned: set[int] = set()
        self._spool = Spool()

    @property
    def is_busy(self) -> bool:
        """Whether any worker runs work that is still wanted. One that is stuck does not."""
        unwanted = {task for _, task in self._running.values()} - self._orders.keys()
        return bool(self._given() - self._abandoned - unwanted)

    def _given(self) -> set[int]:
        return set().union(*self._unanswered.values())

    def note_abandoned(self, work: int) -> None:
        self._abandoned = (self._abandoned | {work}) & self._given()

    def obey(self, message: ForTasks) -> None:
        events: list[Event] = []
        match message:
            case Submit(orders):
                for order in orders:
                    self._orders[order.id] = order
                    self._queue.add(order.id, order.eligible, first=order.first)
                    for number in order.needs:
                        self._users[number] += 1
                    if order.subject:
                        self.kept[order.id] = _Kept(order.subject)
            case Store(number, request, undo):
                if number not in self._stored:
                    self._stored[number] = _Stored(undo)
                    self._users[number] += 1
                    self._owned.add(number)
                self._stored[number].requests.append(request)
            case Withdraw():
                events = self._withdraw(message)
            case Reserve(ranks):
                self._reserved = frozenset(ranks)
            case ReplayTasks():
                self._replay()
        if events := events + self._dispatch():
            self._tell(events)

    def owner_left(self) -> None:
        tasks = [task for task, order in self._orders.items() if not order.subject]
        self._reserved = frozenset()
        self._withdraw(Withdraw(tasks, list(self._owned)))
        self._abandoned = self._given() - self._orders.keys()
        self._dispatch()

    def turn_back_blocks(self, message: Deliver) -> Deliver:
        """The message without the blocks that it would start. Those return to the owner."""
        given, passing = self._given(), []
        for workers, request in message.requests:
            if 0 < (work := work_id(request)) <= LAST_BLOCK_ID and work not in given:
                self._tell([(rank, "returned", work) for rank in workers])
            else:
                passing.append((workers, request))
        return Deliver(passing)

    def recall(self, ranks: Iterable[int]) -> None:
        """Stop the tasks on those ranks and queue them again, with no blame."""
        for rank in self._running.keys() & set(ranks):
            _, task = self._running.pop(rank)
            self._send(Abort(task, ranks=[rank]))
            if kept := self.kept.get(task):
                self._free_answers(kept)
            if order := self._orders.get(task):
                self._queue.add(task, order.eligible, first=True)
            self._tell([(rank, "recalled", (task, order is not None))])

    def stop_work(self, ranks: Iterable[int], *, blocks_only: bool) -> None:
        for rank in ranks:
            for work in sorted(self._unanswered.get(rank, ())):
                if work <= LAST_BLOCK_ID or not blocks_only:
                    self._send(Abort(work, ranks=[rank]))

    def forget_holders(self) -> None:
        """The next job's workers have the same identities, but nothing that was stored."""
        for stored in self._stored.values():
            stored.holders = {}

    def note_given(self, message: Deliver) -> None:
        """The owner has sent workers something of its own, such as a block."""
        for workers, request in message.requests:
            if work := work_id(request):
                for rank, identity in workers.items():
                    if self._identities.get(rank) == identity:
                        self._unanswered.setdefault(rank, set()).add(work)

    def note_output(self, events: list[Event]) -> list[Event]:
        """Take in a node's events. Returns those that follow from them."""
        has_ended = False
        for rank, kind, content in events:
            if kind != "answer":
                continue
            work, is_last = ANSWER_HEADER.unpack_from(content)
            runs = self._running.get(rank, ("", 0))[1] == work
            if runs and work in self.kept:
                self.kept[work].answers.append((rank, self._spool.stow(content)))
            if is_last and work in (given := self._unanswered.get(rank, ())):
                has_ended = True
                if len(given) > 1:
                    self._unanswered[rank].remove(work)
                else:
                    del self._unanswered[rank]
                if runs:
                    del self._running[rank]
                    self._forget(work)
        return self._dispatch() if has_ended else []

    def workers_changed(self) -> None:
        """Use new workers, and take back the tasks of those that are lost, stopped or silent.

        The owner must have been told of them first.
        """
        self._published = {r: info.identity for r, info in self._workers.items() if info.is_well}
        events: list[Event] = []
        for rank in self._identities.keys() | self._workers.keys():
            info, identity = self._workers.get(rank), self._identities.get(rank, "")
            if info is None or not info.is_still(identity):
                self._unanswered.pop(rank, None)
                self._identities[rank] = info.identity if info and info.is_ready else ""
            is_well = info is not None and info.is_well
            if rank in self._running and not (is_well and rank in self._unanswered):
                reason = (info and info.reason) or "it was replaced"
                events.append(self._take_back(rank, reason))
        if events := events + self._dispatch():
            self._tell(events)

    def _take_back(self, rank: int, reason: str) -> Event:
        _, task = self._running.pop(rank)
        if rank in self._unanswered:  # it may come back, and must not finish what another redoes
            self._send(Abort(task, ranks=[rank]))
        self._tries[task] += 1
        order = self._orders.get(task)
        goes_on = order is not None and self._tries[task] < order.tries
        event = rank, "lost", (task, reason, goes_on)
        if kept := self.kept.get(task):
            self._free_answers(kept)
            kept.losses.append(event)
        if order is not None and goes_on:
            self._queue.add(task, order.eligible, first=True)
        else:
            self._forget(task)
        return event

    def _dispatch(self) -> list[Event]:
        if self.is_paused or not self._queue or len(self._unanswered) >= len(self._workers):
            return []
        events: list[Event] = []
        needs: dict[int, dict[int, str]] = defaultdict(dict)
        requests = []
        for rank, info in self._workers.items():
            if rank in self._unanswered or rank in self._reserved or not info.is_well:
                continue
            if self._published.get(rank) != info.identity:
                continue
            if (task := self._queue.take(info.identity)) is None:
                continue
            order, worker = self._orders[task], {rank: info.identity}
            for number in order.needs:
                if (stored := self._stored.get(number)) and stored.holders.get(
                    rank
                ) != info.identity:
                    stored.holders |= worker
                    needs[number] |= worker
            self._running[rank], self._unanswered[rank] = (info.identity, task), {task}
            self._identities[rank] = info.identity
            requests.append((worker, order.request))
            events.append((rank, "started", task))
            if not self._queue:
                break
        for number, workers in needs.items():
            for request in self._stored[number].requests:
                self._send(Deliver([(workers, request)]))
        if requests:
            self._send(Deliver(requests))
        return events

    def _withdraw(self, message: Withdraw) -> list[Event]:
        dropped = [task for task in message.tasks if self._queue.remove(task)]
        wanted = set(message.tasks)
        for rank, (_, task) in self._running.items():
            if task in wanted:
                self._send(Abort(task, ranks=[rank]))
        for task in message.tasks:
            self._forget(task)
        for task in (*message.tasks, *message.results):
            if kept := self.kept.pop(task, None):
                self._free_answers(kept)
        for number in self._owned.intersection(message.stored):
            self._owned.remove(number)
            self._release(number)
        return [(-1, "dropped", dropped)] if dropped else []

    def _forget(self, task: int) -> None:
        self._tries.pop(task, None)
        if order := self._orders.pop(task, None):
            for number in order.needs:
                self._release(number)

    def _release(self, number: int) -> None:
        self._users[number] -= 1
        if not self._users[number]:
            del self._users[number]
            if (stored := self._stored.pop(number, None)) and stored.holders:
                self._send(Deliver([(stored.holders, stored.undo)]))

    def _free_answers(self, kept: _Kept) -> None:
        while kept.answers:
            self._spool.free(kept.answers.pop()[1])

    def _replay(self) -> None:
        ranks = {task: rank for rank, (_, task) in self._running.items()}
        for task, kept in self.kept.items():
            self._tell([(-1, "kept", (task, kept.subject)), *kept.losses])
            if kept.answers or task in ranks:
                self._tell([(kept.answers[0][0] if kept.answers else ranks[task], "started", task)])
            for rank, stowed in kept.answers:
                self._tell([(rank, "answer", self._spool.read(stowed))])
