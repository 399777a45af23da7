"""Dask's scheduler, with what a pool adds: pieces stay at home, and GPU work stays on GPUs."""

import asyncio
import time
from collections.abc import Collection, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import dask
from dask.typing import Key
from distributed.active_memory_manager import (
    ActiveMemoryManagerExtension,
    ReduceReplicas,
    Suggestion,
    SuggestionGenerator,
)
from distributed.core import Status
from distributed.diagnostics.plugin import SchedulerPlugin
from distributed.security import Security

from pool._arrays import dask_internals
from pool._arrays.client import losses
from pool._arrays.client.dashboard import Dashboard
from pool._arrays.client.generators import SharedGenerators
from pool._arrays.worker import fallback
from pool._client.connection import HeadConnection
from pool._client.output import say
from pool._transport.sockets import LOOPBACK, free_port

_SETTINGS = {
    # A cell that holds the GIL silences its worker. The pool knows better when one has died.
    "distributed.scheduler.worker-ttl": None,
    "distributed.scheduler.idle-timeout": None,
    # A task that kills its worker takes the user's variables along, so it gets one more try only.
    "distributed.scheduler.allowed-failures": 1,
    "distributed.scheduler.no-workers-timeout": "2s",
    "distributed.scheduler.active-memory-manager.start": False,
}
_REASON_SECONDS = 1
_UNFINISHED = ("waiting", "queued", "no-worker", "processing")


class Moved(NamedTuple):
    """What the scheduler knew of a key when the pool left its job."""

    rank: int
    size: int
    is_piece: bool
    on_gpu: bool


class DaskScheduler(dask_internals.SchedulerBase):
    """Dask's scheduler for one pool. Workers are named by their ranks. Use it on Dask's thread."""

    def __init__(self, head: HeadConnection, security: Security) -> None:
        self.head = head
        self.homes: dict[Key, int] = {}  # of the pieces of distributed arrays
        self.on_gpu: set[Key] = set()  # and all that is computed from them
        self.gpu_ranks: set[int] = set()
        self.moved: dict[Key, Moved] = {}  # what the workers have taken into the next job
        self.left: set[str] = set()  # the addresses of the workers of earlier jobs
        self.bookkeeper = _Bookkeeper(self)
        host = LOOPBACK if head.is_far else head.record.listen
        with dask.config.set(_SETTINGS):
            super().__init__(host=host, port=free_port(host), protocol="tls", security=security)
        self.add_plugin(self.bookkeeper)
        self.add_plugin(SharedGenerators())
        ActiveMemoryManagerExtension(self, {_DropVisitors(self)}, register=True, start=True)

    def make_dashboard(self, routes: Any) -> Dashboard:
        self.dashboard = Dashboard(self, routes)
        return self.dashboard

    async def remove_worker(self, address: str, **options: Any) -> Any:
        """Remove a worker, once the pool knows why.

        Dask sees a death a moment before the pool knows its reason, which errors should give.
        """
        deadline = time.monotonic() + _REASON_SECONDS
        while time.monotonic() < deadline and self._seems_well(address):
            await asyncio.sleep(0.01)
        if address in self.workers and self.bookkeeper.losses[address].has_moved:
            self.left.add(address)
            self._note_move()
        return await super().remove_worker(address, **options)

    def _note_move(self) -> None:
        """Forget all that the workers hold, so that Dask neither mourns nor recomputes it."""
        keys = [key for key, task in self.tasks.items() if task.who_has]
        for key in keys:
            task, is_piece = self.tasks[key], self.is_at_home(key)
            rank: Any = self.homes[key] if is_piece else next(iter(task.who_has or ())).name
            self.moved[key] = Moved(rank, task.get_nbytes(), is_piece, key in self.on_gpu)
        self.forget_data(keys, stimulus_id := f"moved-{self.activity}")
        self.bookkeeper.blame(stimulus_id, losses.left_in_last_job)

    def take_back(self, client: str, moved: Mapping[Key, Moved]) -> None:
        """Learn that the next job's workers hold those keys again."""
        self.adopt_data(client, {key: (own.rank, own.size) for key, own in moved.items()})
        self.homes.update({key: own.rank for key, own in moved.items() if own.is_piece})
        self.on_gpu.update(key for key, own in moved.items() if own.on_gpu)
        for key in moved:
            losses.causes.pop(key, None)

    def _seems_well(self, address: str) -> bool:
        if self.status != Status.running or address not in self.workers:
            return False
        status, loss = self.head.status, self.bookkeeper.losses[address]
        info = status.workers.get(loss.rank)
        is_same = info is not None and info.is_ready and info.peer == loss.peer
        return is_same and not status.ending

    def graph_refused(self, wanted: Collection[Key], missing: Collection[Key]) -> None:
        if cause := losses.first_cause(missing):
            losses.causes.update(dict.fromkeys(wanted, cause))

    def adopt(
        self, client: str, keys: Mapping[int, Key], sizes: Mapping[int, int], on_gpu: bool
    ) -> None:
        """Learn of pieces that the workers hold already."""
        if absent := keys.keys() - self.addresses.keys():
            raise losses.LostWith(min(absent), self.head)()
        self.adopt_data(client, {key: (rank, sizes[rank]) for rank, key in keys.items()})
        self.homes.update({key: rank for rank, key in keys.items()})
        if on_gpu:
            self.on_gpu.update(keys.values())

    def is_at_home(self, key: Key) -> bool:
        holders = self.tasks[key].who_has if key in self.homes else None
        return any(worker.name == self.homes[key] for worker in holders or ())

    def is_wanted(self, key: Key) -> bool:
        return key in self.tasks and bool(self.tasks[key].who_wants)

    def retire(self, keys: Iterable[Key]) -> None:
        """Give up those pieces, whose memory has been written to."""
        stimulus_id = f"overwritten-{self.activity}"
        self.forget_data(keys, stimulus_id)
        self.bookkeeper.blame(stimulus_id, losses.overwritten)

    def lose_gpu(self, rank: int) -> None:
        """Forget what only that worker's GPU held, and give it no more GPU work."""
        self.gpu_ranks.discard(rank)
        held = {key: self.tasks[key].who_has for key in self.on_gpu if key in self.tasks}
        lost = [key for key, holders in held.items() if {w.name for w in holders or ()} == {rank}]
        stimulus_id = f"gpu-failed-{self.activity}"
        self.forget_data(lost, stimulus_id)
        self.bookkeeper.blame(stimulus_id, partial(losses.gpu_failed, rank))

    def has_readers(self, keys: Iterable[Key]) -> bool:
        """Whether a task has yet to read them, or what may be views of them."""
        stack = [self.tasks[key] for key in keys if key in self.tasks]
        seen = set(stack)
        while stack:
            for task in stack.pop().dependents - seen:
                if task.state in _UNFINISHED:
                    return True
                seen.add(task)
                stack.append(task)
        return False


class _Bookkeeper(SchedulerPlugin):
    """Follows the scheduler's events, for losses and for steps that ran on the host."""

    name = "pool"

    def __init__(self, scheduler: DaskScheduler) -> None:
        self._scheduler = scheduler
        self.losses: dict[str, losses.LostWith] = {}  # by the worker's address
        self._stimulus_id = ""
        self._forgotten: list[Key] = []
        self._steps_on_host: set[str] = set()

    def log_event(self, topic: str, msg: Any) -> None:
        if topic == fallback.ON_HOST and msg[0] not in self._steps_on_host:
            self._steps_on_host.add(msg[0])
            say(
                f"The step `{msg[0]}` does not work on CuPy arrays ({msg[1]}), so it runs in host "
                "memory, which is slower."
            )

    def add_worker(self, scheduler: Any, worker: str) -> None:
        self.losses[worker] = losses.LostWith(scheduler.workers[worker].name, scheduler.head)

    def remove_worker(self, scheduler: Any, worker: str, *, stimulus_id: str, **_: Any) -> None:
        self.blame(stimulus_id, self.losses.pop(worker))

    def blame(self, stimulus_id: str, cause: losses.Cause) -> None:
        if stimulus_id == self._stimulus_id:
            losses.causes.update(dict.fromkeys(self._forgotten, cause))

    def transition(
        self, key: Key, start: str, finish: str, *_: Any, stimulus_id: str, **__: Any
    ) -> None:
        if finish == "waiting":
            losses.causes.pop(key, None)
        elif finish == "forgotten":
            self._scheduler.homes.pop(key, None)
            self._scheduler.on_gpu.discard(key)
            if stimulus_id != self._stimulus_id:
                self._stimulus_id, self._forgotten = stimulus_id, []
            self._forgotten.append(key)

    def update_graph(self, scheduler: Any, *, tasks: list[Key], **_: Any) -> None:
        if not (on_gpu := self._scheduler.on_gpu):
            return
        able = {
            address for rank, address in scheduler.addresses.items() if rank in scheduler.gpu_ranks
        }
        new = (scheduler.tasks[key] for key in tasks)
        stack = [task for task in new if any(need.key in on_gpu for need in task.dependencies)]
        while stack:
            if (task := stack.pop()).key not in on_gpu:
                on_gpu.add(task.key)
                stack += task.dependents
                if len(able) < len(scheduler.workers) and not task.worker_restrictions:
                    task.worker_restrictions = set(able)


class _DropVisitors(ReduceReplicas):
    """Drops the copies of pieces on other workers.

    Dask drops spare copies at will. It must not keep a copy and drop the piece.
    """

    def __init__(self, scheduler: DaskScheduler) -> None:
        self._homes = scheduler.homes

    def run(self) -> SuggestionGenerator:
        for suggestion in super().run():
            task = suggestion.ts
            home = self._homes.get(task.key)
            yield Suggestion("drop", task, {w for w in task.who_has or () if w.name != home})
