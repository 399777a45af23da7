"""A node's supervisor, which starts workers, relays their output and reports their deaths."""

import contextlib
import itertools
import logging
import os
import selectors
import signal
import sys
import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import msgspec
import zmq

from pool._common.errors import PoolError
from pool._common.timeouts import SILENT_TICKS, TICK_SECONDS
from pool._config import Options
from pool._gpu import Inventory, assign
from pool._node.deaths import explain_exit, is_crash, out_of_memory_kills
from pool._node.queries import QueriedWorker, Queries
from pool._node.reaching import find_head
from pool._node.stacks import read_stacks
from pool._node.worker_process import USERS_SIGNALS, Status, WorkerProcess, WorkerStarter
from pool._protocol import control, node
from pool._protocol.control import WorkerInfo, WorkerState
from pool._protocol.messages import PROTOCOL, Message, Tick, encode
from pool._protocol.work import WriteCarried, encode_request
from pool._schedulers import get_scheduler
from pool._schedulers.sizing import usable_cores
from pool._state.release import own_release
from pool._transport.addresses import Peer
from pool._transport.sockets import (
    Keys,
    allow_many_files,
    connect,
    is_readable,
    new_socket,
    waiting_frames,
    watch_disconnect,
)
from pool._worker.files import FileCopies, copies_folder, modules_folder
from pool._worker.main import Settings

logger = logging.getLogger(__name__)
_decode = msgspec.msgpack.Decoder(node.ToNode).decode
_STARTING_AT_ONCE = 16
# A stop that is undone sooner, as by a profiler, is no fault.
_STOP_GRACE_SECONDS = 0.75
# Pausing after text batches small writes, and bounds a flood to what the notebook can swallow.
_PAUSE_AFTER_TEXT_SECONDS = 0.004
_TEXTS_WITHOUT_PAUSE = 32


class Supervisor:
    """Serves the head's orders and the workers' pipes, in one loop."""

    def __init__(
        self,
        ticket: dict[str, Any],
        options: Options,
        gpus: Inventory,
        starter: WorkerStarter,
        folder: str,
    ) -> None:
        self._options = options
        self._gpus = gpus
        self._starter = starter
        self._files = FileCopies(copies_folder(folder))
        self._modules = FileCopies(modules_folder(folder), sees_originals=False)
        self._queries = Queries()
        self._folder = folder
        self._keys = Keys(*ticket["keys"])
        self._keep = ticket.get("keep", False)
        self._job = ticket.get("job", 0)
        self._placement = get_scheduler(options.scheduler).placement(options)
        self._head_address, self._address = find_head(ticket["addresses"], ticket["port"])
        self._socket = new_socket(zmq.DEALER)
        self._disconnected = watch_disconnect(self._socket)
        connect(self._socket, self._keys, self._head_address, ticket["port"])
        self._selector = selectors.DefaultSelector()
        self._settings: dict[int, Settings] = {}
        self._children: dict[int, WorkerProcess] = {}  # by rank
        self._readers: dict[int, WorkerProcess] = {}  # by pipe
        self._unstarted: set[int] = set()
        self._serials = itertools.count()
        self._silent_ticks = 0
        self._paused_until = 0.0
        self._kills_seen = [out_of_memory_kills()]
        self._running = True
        self._was_terminated = False
        self._signals: list[int] = []  # that are yet to be passed on

    def run(self) -> None:
        allow_many_files()
        for number in (signal.SIGTERM, *USERS_SIGNALS):
            signal.signal(number, self._signalled)
        for source in (self._socket, self._disconnected, self._starter, self._queries):
            self._selector.register(source.fileno(), selectors.EVENT_READ)
        is_readable(self._disconnected)  # ZeroMQ signals only a socket that it has found empty
        own, place = own_release(with_source=False), self._placement
        counts = list(place.workers_per_node)
        self._send(
            node.Join(PROTOCOL, own.version, own.python, place.host, place.node, counts, self._job)
        )
        next_tick = time.monotonic()
        try:
            while self._running:
                # ZeroMQ's descriptor tells only of what has come since the socket was last asked.
                seconds = 0 if is_readable(self._socket) else TICK_SECONDS / 2
                self._step({key.fd: events for key, events in self._selector.select(seconds)})
                if time.monotonic() >= next_tick:
                    next_tick = time.monotonic() + TICK_SECONDS
                    self._tick()
            self._wind_down()
            self._send(node.Terminated())
        finally:
            self._socket.linger = 200
            for child in self._children.values():
                child.close()

    def _signalled(self, number: int, _: object) -> None:
        self._signals.append(number)
        if number == signal.SIGTERM:
            self._running, self._was_terminated = False, True

    def _pass_on_signals(self) -> None:
        """A scheduler may signal this process alone."""
        while self._signals:
            number = self._signals.pop(0)
            for child in self._children.values():
                if child.is_ready:
                    child.signal(number)

    def _wind_down(self) -> None:
        """Give the workers their grace, and relay what they print meanwhile."""
        began, grace = time.monotonic(), self._options.grace
        # A user's handler of SIGTERM must not be interrupted at once.
        dismiss_at = began + grace / 2 * self._was_terminated
        self._unstarted.clear()
        while self._children and (now := time.monotonic()) < began + grace:
            if now >= dismiss_at:
                dismiss_at = float("inf")
                for child in self._children.values():
                    child.dismiss() if child.is_ready else child.kill()
            self._step({key.fd: events for key, events in self._selector.select(0.02)})
        for child in self._children.values():
            child.kill()

    def _send(self, message: Message) -> None:
        self._socket.send(encode(message))

    def _step(self, ready: dict[int, int]) -> None:
        self._pass_on_signals()
        printed = self._relay([fd for fd in ready if fd in self._readers])
        for fd, events in ready.items():
            child = self._readers.get(fd) if events & selectors.EVENT_WRITE else None
            if child and child.line.flush():
                self._selector.modify(fd, selectors.EVENT_READ)
        for data in waiting_frames(self._socket):
            self._silent_ticks = 0
            try:
                self._obey(_decode(data))
            except PoolError as error:
                self._send(node.StartFailed(str(error)))
        if (
            self._disconnected.fileno() in ready
            and is_readable(self._disconnected)
            and self._running
        ):
            sys.exit("The pool's head process is gone, so its workers end too.")
        if self._starter.fileno() in ready:
            for serial, status in self._starter.statuses():
                for child in [c for c in self._children.values() if c.serial == serial]:
                    self._status_changed(child, status)
        if self._queries.fileno() in ready:
            for reply in self._queries.replies():
                self._send(reply)
        self._start_in_turn()
        if printed:
            now = time.monotonic()
            credit = now - _TEXTS_WITHOUT_PAUSE * _PAUSE_AFTER_TEXT_SECONDS
            self._paused_until = max(self._paused_until, credit) + _PAUSE_AFTER_TEXT_SECONDS
            time.sleep(max(0, self._paused_until - now))

    def _tick(self) -> None:
        self._send(Tick())
        self._silent_ticks += 1
        # The head decides first, and may still be importing at the start.
        patient_ticks = self._options.patience / TICK_SECONDS + SILENT_TICKS
        if self._silent_ticks > (patient_ticks if self._settings else 8 * SILENT_TICKS):
            sys.exit("The pool's head process no longer answers, so its workers end.")
        # A large process takes seconds to die after the kernel has counted the kill.
        self._kills_seen = [*self._kills_seen[-20:], out_of_memory_kills()]
        for child in self._children.values():
            child.interrupt_commands()
            since = child.stopped_at
            overdue = since is not None and time.monotonic() - since > _STOP_GRACE_SECONDS
            if overdue and not child.reported_stopped:
                child.reported_stopped = True
                reason = "its process was stopped (SIGSTOP)"
                self._send(node.WorkerChanged(child.rank, WorkerState.STOPPED, reason))

    def _obey(self, message: node.ToNode) -> None:
        children = [self._children[r] for r in getattr(message, "ranks", ()) if r in self._children]
        match message:
            case control.Deliver(requests):
                for workers, data in requests:
                    for rank, identity in workers.items():
                        self._deliver(rank, identity, data)
            case node.Assign():
                self._begin(message)
            case node.Carry(_, folder):
                for child in children:
                    self._deliver(child.rank, child.identity, encode_request(WriteCarried(folder)))
            case node.Retire(ranks):
                self._unstarted -= set(ranks)
                for child in children:
                    child.kill()
                    self._forget(child)
            case node.Start(ranks, afresh):
                for child in children:
                    child.kill()
                    self._forget(child)
                for rank in ranks:
                    old = self._settings[rank]
                    self._settings[rank] = (
                        replace(old, repairs=0, carried="")
                        if afresh
                        else replace(old, repairs=old.repairs + 1)
                    )
                self._start_in_turn(ranks)
            case control.Abort(block):
                for child in children:
                    child.stop(block)
            case control.GetStacks():
                self._send(control.Stacks(read_stacks(children), **message.reply_fields()))
            case control.GetUsage() | control.GetGpuFacts():
                ready = [child for child in children if child.is_ready]
                asked = {c.rank: QueriedWorker(c.pid, self._settings[c.rank].gpus) for c in ready}
                self._queries.ask(message, asked)
            case control.StoreFiles(cwd, files, are_modules):
                named = {os.fsdecode(name): file for name, file in files.items()}
                error = (self._modules if are_modules else self._files).update(
                    os.fsdecode(cwd), named
                )
                self._send(control.NodeReply(error=error, **message.reply_fields()))
            case node.Stop():
                self._running = False

    def _deliver(self, rank: int, identity: str, data: bytes) -> None:
        child = self._children.get(rank)
        if child and child.identity == identity and not child.give(data):
            self._selector.modify(child.line.fileno(), selectors.EVENT_READ | selectors.EVENT_WRITE)

    def _begin(self, order: node.Assign) -> None:
        self._settle(order)
        self._start_in_turn(order.ranks)

    def _settle(self, order: node.Assign) -> None:
        options, ranks = self._options, order.ranks
        shares = assign(self._gpus, len(ranks), options.gpus_per_worker, options.gpu_order)
        for rank, share in zip(ranks, shares, strict=True):
            self._settings[rank] = Settings(
                rank=rank,
                host=self._placement.host,
                address=self._address,
                head_address=self._head_address,
                keys=self._keys,
                engine_info=order.engine_info,
                folder=self._folder,
                gpus=share,
                seed=self._options.seed,
                keep=self._keep,
                gpu_order=options.gpu_order,
                ports=options.ports,
                grace=options.grace,
                nccl=options.nccl,
                repairs=order.repairs,
                carried=order.carried.get(rank, ""),
                stops=order.stops,
            )

    def _start_in_turn(self, ranks: Iterable[int] = ()) -> None:
        """Start a few of the waiting workers.

        Hundreds at once would starve each other, and this loop, past every deadline.
        """
        self._unstarted.update(ranks)
        if self._unstarted:
            starting = sum(not child.is_ready for child in self._children.values())
            room = max(0, max(_STARTING_AT_ONCE, 2 * usable_cores()) - starting)
            # MPI's ranks start together or not at all.
            for rank in sorted(self._unstarted)[: None if self._options.mpi else room]:
                self._unstarted.remove(rank)
                self._start(rank)

    def _start(self, rank: int) -> None:
        self._keep_folder()
        child = self._starter.start(next(self._serials), self._settings[rank])
        self._children[rank] = child
        for fd in child.descriptors:
            self._readers[fd] = child
            self._selector.register(fd, selectors.EVENT_READ)

    def _keep_folder(self) -> None:
        """Make the node's folder again if it is gone.

        Whatever cleans /tmp may have removed it, under a pool that has been kept for weeks.
        """
        with contextlib.suppress(FileExistsError):
            os.mkdir(self._folder, 0o700)
        if sys.platform != "win32" and os.lstat(self._folder).st_uid != os.geteuid():
            raise PoolError(f"{self._folder} now belongs to another user. Open a new pool.")

    def _stop_reading(self, fd: int) -> None:
        if self._readers.pop(fd, None):
            self._selector.unregister(fd)

    def _forget(self, child: WorkerProcess) -> None:
        for fd in child.descriptors:
            self._stop_reading(fd)
        del self._children[child.rank]
        child.close()

    def _relay(self, pipes: list[int]) -> bool:
        """Pass on what the pipes and lines hold. True if that included text."""
        events = []
        for fd in pipes:
            child = self._readers[fd]
            if (read := child.read(fd)) is None:
                self._stop_reading(fd)
            events += [event for event in read or () if not self._take_event(child, *event[1:])]
        if events:
            self._send(control.Output(events))
        return any(kind in ("stdout", "stderr") for _, kind, _ in events)

    def _take_event(self, child: WorkerProcess, kind: str, content: Any) -> bool:
        """Act on a worker's event. True if it was meant for the supervisor alone."""
        if kind == "ready":
            child.is_ready, child.pid, child.identity = True, content["pid"], content["identity"]
            engine = content.pop("engine")
            worker = WorkerInfo(
                self._placement.host,
                WorkerState.READY,
                gpus=self._settings[child.rank].gpus.own_first,
                physical=self._gpus.physical,
                **content | {"peer": Peer(*content["peer"])},
            )
            self._send(node.WorkerReady(child.rank, worker, engine))
            self._settings[child.rank] = replace(self._settings[child.rank], carried="")
        elif kind == "gpu-failed":
            self._send(node.GpuFailed(child.rank, content))
        elif not child.is_ready and kind in ("stdout", "stderr"):
            child.last_words = (child.last_words + content.decode(errors="replace"))[-1500:]
        return kind in ("ready", "gpu-failed")

    def _status_changed(self, child: WorkerProcess, status: Status) -> None:
        if status == "stopped":
            child.stopped_at = time.monotonic()
        elif status == "continued":
            if child.reported_stopped:
                state = WorkerState.READY if child.is_ready else WorkerState.STARTING
                self._send(node.WorkerChanged(child.rank, state))
            child.stopped_at, child.reported_stopped = None, False
        else:
            self._relay([fd for fd in child.descriptors if fd in self._readers])
            dump = child.dump()
            if is_crash(dump):
                self._send(control.Output([(child.rank, "log", dump.encode())]))
            starved = out_of_memory_kills() > self._kills_seen[0]
            reason = explain_exit(status, dump, out_of_memory=starved)
            self._lose(child, reason, terminated=status == -signal.SIGTERM)

    def _lose(self, child: WorkerProcess, reason: str, *, terminated: bool) -> None:
        if self._running:
            logger.info("Worker %s is lost: %s", child.rank, reason)
            self._send(node.WorkerChanged(child.rank, WorkerState.LOST, reason, terminated))
        self._forget(child)
