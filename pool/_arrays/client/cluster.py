"""Dask on a pool: a scheduler in the notebook's process, and a Dask worker inside each engine."""

import asyncio
import contextlib
import functools
import gc
import html
import logging
import pickle
import sys
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future
from functools import partial
from typing import Any, NoReturn

import distributed
from dask.typing import Key
from distributed.scheduler import KilledWorker, NoValidWorkerError, NoWorkerError

from pool._arrays import dask_internals, loop_thread
from pool._arrays.client import losses, storing
from pool._arrays.client.scheduler import DaskScheduler
from pool._arrays.client.tunnel import PATIENT, open_tunnel
from pool._arrays.security import new_security
from pool._arrays.worker import dask_worker, fallback, gpu
from pool._client.blocks.errors import revive
from pool._client.blocks.runner import Runner
from pool._client.connection import HeadConnection
from pool._client.reports import ended_error
from pool._client.waiting import await_job
from pool._common.errors import PoolClosedError, PoolError
from pool._common.ranks import plural
from pool._gpu.moving import is_gpu_array
from pool._protocol.control import WorkerInfo
from pool._serialization import cloudpickle_internals, recipes
from pool._transport.addresses import Peer
from pool._transport.sockets import LOOPBACK

_CLOSING_SECONDS = 3
# Workers look for edited modules at most this often, however many tasks are submitted.
_FOLLOW_SECONDS = 0.05


class Cluster:
    """Starts Dask's parts, and keeps them in step with the pool's workers."""

    def __init__(
        self, head: HeadConnection, runner: Runner, threads: int, ship_modules: Callable[[], None]
    ) -> None:
        self._ship_modules = ship_modules
        self.moves = 0  # how often data has come from an earlier job
        self._head = head
        self._runner = runner
        self._threads = threads
        self._security = new_security()
        self._joined: dict[int, tuple[str, Peer | None]] = {}  # each rank's identity and mailbox
        self._followed: object = None
        self._followed_at = 0.0
        self._transitions = 0
        self._closing: Future[None] | None = None
        self._closing_lock = threading.Lock()
        loop_thread.configure()
        cloudpickle_internals.may_fill = _is_a_copy
        log = logging.FileHandler(head.record.folder / "dask.log", delay=True)
        log.setLevel(logging.WARNING)
        self.undo = contextlib.ExitStack()
        self.undo.callback(loop_thread.divert_logs(log))
        self.undo.enter_context(dask_internals.wrapping_targets(storing.as_target))
        recipe = partial(recipes.special_recipe, from_notebook=True)
        self.undo.enter_context(cloudpickle_internals.with_recipes(recipes.FOR_DASK, recipe))
        self.scheduler = loop_thread.run(self._start_scheduler())
        try:
            self._port = self.scheduler.port
            if head.is_far:
                self._port = open_tunnel(head, self._port, self.scheduler.workers, self.undo)
            self.client = Client(
                self,
                f"tls://{LOOPBACK if head.is_far else head.address}:{self.scheduler.port}",
                security=self._security,
                loop=self.scheduler.loop,
                direct_to_workers=True,
            )
        except BaseException:
            loop_thread.start(self.scheduler.close())
            self.undo.close()
            raise
        head.set_owner_status(dashboard=self.scheduler.dashboard.address)
        head.on_status.append(self._status_changed)

    async def _start_scheduler(self) -> DaskScheduler:
        scheduler = DaskScheduler(self._head, self._security)
        await scheduler.start()
        return scheduler

    def absent(self) -> list[int]:
        """The ranks that have no Dask worker."""
        workers, present = self._head.status.workers, self.scheduler.addresses
        return sorted(
            r for r, info in workers.items() if r not in present or not self._has_joined(r, info)
        )

    def _has_joined(self, rank: int, info: WorkerInfo) -> bool:
        return self._joined.get(rank) == (info.identity, info.peer)

    def enlist(self) -> None:
        """Start a Dask worker on each engine that lacks one and is free to."""
        self.raise_if_unusable()
        workers = self._runner.workers
        await_job(self._head, ())
        if self._joined and not any(map(workers.is_free, self.absent())):
            return
        with self._runner.turn():
            absent = self.absent()
            # With no worker at all, asking the unfit ones gives the error that says why.
            ranks = [r for r in absent if workers.is_free(r)] or ([] if self._joined else absent)
            if ranks:
                loop_thread.run(self._dismiss(ranks))
                identities = {r: (workers.identity(r), workers.info(r).peer) for r in ranks}
                join = partial(
                    dask_worker.join,
                    self._port,
                    self._security,
                    self._threads,
                    PATIENT if self._head.is_far else {},
                )
                self._runner.gather(join, ranks)
                self._joined |= identities
                if self.scheduler.moved or self._head.record.options.get("renew"):
                    self._take_back(ranks)

    def _take_back(self, ranks: list[int]) -> None:
        """Give Dask what those workers have brought from the last job, if it is still wanted."""
        moved, wanted = self.scheduler.moved, self.client.futures
        own = {key: moved.pop(key) for key, was in list(moved.items()) if was.rank in ranks}
        homes = {key: was.rank for key, was in own.items() if key in wanted}
        held = self._runner.gather(partial(dask_worker.take_back, homes), ranks)
        if back := {key: own[key] for keys in held for key in keys}:
            loop_thread.call(partial(self.scheduler.take_back, self.client.id, back))
            self.client.mark_present(back)
            self.moves += 1

    async def _dismiss(self, ranks: list[int]) -> None:
        for rank in ranks:
            if address := self.scheduler.addresses.get(rank):
                await self.scheduler.remove_worker(address, stimulus_id=f"dismiss-{address}")

    def follow_notebook(self) -> None:
        """Give tasks the notebook's folder, path and edited modules, as blocks have them."""
        self.raise_if_unusable()
        workers = self._runner.workers
        status = self._head.status
        new = (rank for rank, info in status.workers.items() if not self._has_joined(rank, info))
        if status.awaits_job() or any(map(workers.is_free, new)):
            self.enlist()  # the panel has replaced a worker, or a further job has started
        self._ship_modules()
        context, now = self._runner.context.now(), time.monotonic()
        if context != self._followed or now > self._followed_at + _FOLLOW_SECONDS:
            self._followed, self._followed_at = context, now
            order = {"op": dask_worker.FOLLOW, "context": pickle.dumps(context)}
            self.scheduler.loop.add_callback(self.scheduler.tell_workers, order)

    def only_on(self, ranks: Collection[int]) -> set[Key]:
        """The keys that the notebook wants, and that are at home on those workers or only there."""
        self.enlist()
        gc.collect()
        scheduler, wanted = self.scheduler, self.client.futures

        def find() -> set[Key]:
            tasks = (task for key in list(wanted) if (task := scheduler.tasks.get(key)))
            return {
                task.key
                for task in tasks
                if scheduler.homes.get(task.key) in ranks
                or (task.who_has and all(worker.name in ranks for worker in task.who_has))
            }

        return loop_thread.call(find)

    def is_on_gpu(self, collection: Any) -> bool:
        on_gpu = self.scheduler.on_gpu
        return bool(on_gpu) and any(f.key in on_gpu for f in distributed.futures_of(collection))

    def was_used(self) -> bool:
        """Whether Dask has worked since the last call."""
        before, self._transitions = self._transitions, self.scheduler.activity
        return before != self._transitions or any(
            state.processing for state in list(dict.values(self.scheduler.workers))
        )

    def _status_changed(self) -> None:
        """Tell Dask of the workers that the pool has lost.

        A frozen worker or a vanished node leaves its connections open, so Dask cannot tell.
        """
        if self._head.status.ending:
            self._begin_closing()
        elif self._closing is None:
            loop_thread.start(self._dismiss_the_lost())

    async def _dismiss_the_lost(self) -> None:
        for rank, (identity, _) in list(self._joined.items()):
            info = self._runner.workers.info(rank)
            if (info.identity == identity and info.is_down) or info.awaits_job:
                if address := self.scheduler.addresses.get(rank):
                    self.client.drop_connections(address)
                await self._dismiss([rank])
            elif info.gpu_failure:
                self.scheduler.lose_gpu(rank)

    def raise_if_unusable(self) -> None:
        self._head.refuse_if_inherited()
        if self._closing is not None:
            raise self._ended() from None

    def _ended(self) -> PoolError:
        if self._head.status.ending:
            return ended_error(self._head)
        return PoolClosedError(f"The pool is closed. To open a new one: {self._head.record.line}")

    def close(self) -> None:
        async def closed() -> None:
            await asyncio.wrap_future(self._begin_closing())

        loop_thread.run(closed())

    def _begin_closing(self) -> Future[None]:
        with self._closing_lock:
            if self._closing is None:
                self._closing = loop_thread.start(self._close())
            return self._closing

    async def _close(self) -> None:
        causes = {key: losses.causes.get(key, losses.closed) for key in list(self.client.futures)}
        losses.causes.update(causes)
        losses.explain_to_local_schedulers()
        self.client.fail_all(self._ended())
        for step in (self.client.disconnect, self.scheduler.close):
            with contextlib.suppress(Exception):
                await asyncio.wait_for(step(), _CLOSING_SECONDS)
        losses.causes.update(causes)  # a graph that was still on its way has cleared its own
        self.undo.close()


class Client(dask_internals.ClientBase):
    """A `distributed.Client` that lives as long as its pool."""

    def __init__(self, cluster: Cluster, address: str, **options: Any) -> None:
        self._pool_cluster = cluster
        super().__init__(address, **options)

    @property
    def dashboard_link(self) -> str:
        return self._pool_cluster.scheduler.dashboard.link

    def __repr__(self) -> str:
        if self.status == "closed":
            return "<Dask client of a pool that is closed>"
        workers = plural(len(self._pool_cluster.scheduler.workers), "worker")
        return f"<Dask client on {workers} of the pool; dashboard: {self.dashboard_link}>"

    def _repr_html_(self) -> str:
        head = html.escape(self.dashboard_link)
        return html.escape(repr(self)[1:-1]).replace(
            head, f'<a href="{head}" target="_blank">open</a>'
        )

    def before_graph(self) -> None:
        self._pool_cluster.follow_notebook()

    def explain(self, key: Key, error: BaseException | None) -> BaseException | None:
        scheduler = self._pool_cluster.scheduler
        was_moved = isinstance(error, KilledWorker) and error.last_worker.address in scheduler.left
        if was_moved or (isinstance(error, NoWorkerError) and scheduler.head.status.awaits_job()):
            return losses.left_in_last_job()
        if isinstance(error, NoWorkerError | NoValidWorkerError):
            return losses.nowhere_to_run(error.task, self._pool_cluster.absent())
        if isinstance(error, dask_worker.CarriedError) and error.failure:
            return revive(error.failure)
        if isinstance(error, KilledWorker):
            rank: Any = error.last_worker.name
            return losses.killer(error.task, rank, scheduler.head)
        return cause() if error is None and (cause := losses.causes.get(key)) else None

    @functools.wraps(distributed.Client.scatter)
    def scatter(self, data: Any, *args: Any, **kwargs: Any) -> Any:
        if "cupy" in sys.modules:  # Dask's own way with its arrays needs Numba or RMM
            data = fallback.convert(data, lambda v: gpu.Portable(v) if is_gpu_array(v) else v)
        return super().scatter(data, *args, **kwargs)

    def sync(self, *args: Any, **kwargs: Any) -> Any:
        self._pool_cluster.raise_if_unusable()
        if self._pool_cluster.scheduler.moved and not self.asynchronous:
            self._pool_cluster.enlist()
        try:
            return super().sync(*args, **kwargs)
        except (Exception, asyncio.CancelledError):
            self._pool_cluster.raise_if_unusable()
            raise

    def close(self, *_: Any, **__: Any) -> None:
        """Does nothing: the pool's arrays depend on this client, and it closes with the pool."""

    def restart(self, *_: Any, **__: Any) -> NoReturn:
        raise PoolError("These workers belong to the pool. To replace them, run %pool restart.")

    restart_workers = restart

    def shutdown(self) -> NoReturn:
        raise PoolError("These workers belong to the pool. To end them, run %pool close.")


def _is_a_copy(cls: type) -> bool:
    """Whether a class that comes home is not the notebook's own, whose methods must stay."""
    return getattr(sys.modules["__main__"], cls.__name__, None) is not cls
