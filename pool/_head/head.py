"""The life of one pool: its job, its workers' states, and its end.

The head is a process of its own because the notebook cannot be trusted to be there. It submits the
job and it cancels the job, so a kernel killed at any moment leaves nothing behind.
"""

import asyncio
import contextlib
import signal
import sys
import time
from collections.abc import Coroutine, Iterable, Sequence
from concurrent.futures import Future
from textwrap import indent
from typing import Any

import psutil
import zmq
from zmq.eventloop.zmqstream import ZMQStream

from pool._errors import PoolError
from pool._head.mpi import MpiLayout
from pool._head.roster import Node, Roster
from pool._head.watch import JobWatch
from pool._ipp.controller import Controller
from pool._job import job_request, mark_closed
from pool._logs import LogWriter, tail, worker_log
from pool._processes import is_alive
from pool._records import Record
from pool._version import __version__
from pool._wire import (
    SILENCE_SECONDS,
    SILENT_TICKS,
    TICK_SECONDS,
    Keys,
    Message,
    Socket,
    pack,
    unpack,
)

DEFAULT_IDLE_SECONDS = 30 * 60
START_SECONDS = 10 * 60
# The state lists every worker, so a large pool's changes are gathered before it is sent.
_GATHER_SECONDS_PER_WORKER = 1e-4


class Head:
    def __init__(self, record: Record, socket: Socket, opener: psutil.Process) -> None:
        self._record = record
        self._socket = socket
        self._job = JobWatch(job_request(record), self._changed)
        self._roster = Roster()
        self._mpi = MpiLayout(self._roster) if self._job.request.options.mpi else None
        self._logs = LogWriter(record.folder)
        self._owning_process = opener
        self._owner: bytes | None = None
        self._owners_so_far = 0
        self._clients: set[bytes] = set()
        self._manifest: object = {}
        self._declared: Message = {}  # what only the owner knows, for other clients
        self._is_open = False
        self._ending: dict[str, str] | None = None
        self._last_use = time.monotonic()
        self._starting_ticks = 0
        self._publishing = False
        self._tasks: set[asyncio.Task[object]] = set()

    async def run(self, submission: Future[str]) -> None:
        self._loop = asyncio.get_running_loop()
        self._loop.set_exception_handler(self._crashed)
        self._ended = asyncio.Event()
        if sys.platform != "win32":
            for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
                self._loop.add_signal_handler(
                    number, self._end, f"its head process got {number.name}"
                )
        self._controller = Controller(Keys(*self._record.keys), self._record.listen)
        self._stream = ZMQStream(self._socket)
        self._stream.on_recv(self._receive)
        self._spawn(self._tick())
        try:
            self._job.id = await asyncio.wrap_future(submission)
            self._spawn(self._job.poll(lambda: self._is_open))
            self._changed()
        except PoolError as error:
            self._end(str(error), type(error).__name__)
        await self._ended.wait()
        await self._close()

    def _spawn(self, work: Coroutine[Any, Any, object]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)

    def _finished(self, task: asyncio.Task[object]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.result()

    def _crashed(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        loop.default_exception_handler(context)
        self._end(f"its head process hit a bug; please report {self._record.folder / 'head.log'}")

    # Talking

    def _send(self, identity: bytes, data: bytes) -> bool:
        """False if that peer has disconnected."""
        try:
            self._socket.send_multipart([identity, data], zmq.NOBLOCK)
        except zmq.ZMQError:
            return False
        finally:
            # A send can swallow the edge that announces incoming messages.
            self._loop.call_soon(self._stream.flush, zmq.POLLIN)
        return True

    def _receive(self, frames: list[bytes]) -> None:
        identity, message = frames[0], unpack(frames[1])
        if node := self._roster.nodes.get(identity):
            node.silent_ticks = 0
            if not node.gone:
                self._from_node(node, message, frames[1])
        elif message["kind"] == "join":
            self._welcome(identity, message)
        else:
            self._from_client(identity, message)

    def _changed(self) -> None:
        self._judge_job()
        if not self._publishing:
            self._publishing = True
            self._loop.call_later(self._roster.size * _GATHER_SECONDS_PER_WORKER, self._publish)

    def _publish(self, *, closed: bool = False) -> None:
        self._publishing = False
        status = self._job.status
        waiting = status.state in ("queued", "held") and not self._roster.nodes
        state = "open" if self._is_open else "queued" if waiting else "starting"
        data = pack(
            "state",
            state="closed" if closed else state,
            ending=self._ending,
            size=self._roster.size,
            workers=self._roster.workers,
            job={
                "id": self._job.id,
                "title": self._job.title,
                "state": status.state,
                "reason": status.reason,
                "ends": self._job.ends,
            },
        )
        for client in self._clients:
            self._send(client, data)

    # Clients: the notebook that owns the pool, and `pool` commands

    def _from_client(self, identity: bytes, message: Message) -> None:
        answer: Message = {}
        match message["kind"]:
            case "hello":
                answer = self._greet(identity, message["pid"], owns=message["owns"])
            case "busy":
                self._last_use = time.monotonic()
            case "manifest":
                self._manifest = message["variables"]
            case "abort":
                self._tell_nodes(message["ranks"], "abort", block=message["block"])
            case "stacks":
                self._tell_nodes(
                    message.get("ranks", self._roster.workers), "stacks", client=identity
                )
            case "query":
                question = message["question"]
                self._tell_nodes(self._roster.workers, "query", client=identity, question=question)
            case "declare" if identity == self._owner:
                self._declared = message["facts"]
            case "glance":
                declared = self._declared if self._owner else {}
                answer = {"idle": time.monotonic() - self._last_use, "declared": declared}
            case "refresh" if self._job.id is not None:
                self._spawn(self._job.refresh())
            case "files":
                news = {key: message[key] for key in ("cwd", "files")}
                self._tell_nodes(self._roster.workers, "files", client=identity, **news)
            case "replace":
                self._replace(message["ranks"], afresh=message["afresh"])
            case "leave" if identity == self._owner:
                self._owner = None
            case "close":
                usual = "it was closed" if identity == self._owner else "`pool close` ended it"
                self._end(message.get("reason") or usual)
        if "ask" in message:
            self._send(identity, pack("answer", ask=message["ask"], **answer))

    def _replace(self, ranks: Sequence[int], *, afresh: bool) -> None:
        reachable = [rank for rank in ranks if not self._roster.node_of(rank).gone]
        if self._mpi and len(reachable) < self._roster.size:
            return  # MPI's ranks start together or not at all
        for rank in reachable:
            self._controller.dismiss(rank)
            self._roster.reset(rank, self._roster.node_of(rank))
        launch = self._mpi.next_launch() if self._mpi else {}
        self._tell_nodes(reachable, "start", afresh=afresh, **launch)
        self._publish()

    def _greet(self, identity: bytes, pid: int, *, owns: bool) -> Message:
        if owns:
            self._check_owner()
            if self._owner is not None:
                return {"refused": True}
            self._owner, self._declared = identity, {}
            with contextlib.suppress(psutil.NoSuchProcess):
                self._owning_process = psutil.Process(pid)
            self._owners_so_far += 1
            self._last_use = time.monotonic()
        self._clients.add(identity)
        self._publish()
        return {
            "client_info": self._controller.client_info,
            "epoch": self._owners_so_far,
            "manifest": self._manifest,
        }

    def _tell_nodes(self, ranks: Iterable[int], kind: str, **fields: object) -> None:
        wanted = set(ranks)
        for node in self._roster.living_nodes:
            if own := sorted(wanted.intersection(node.ranks)):
                self._send(node.identity, pack(kind, ranks=own, **fields))

    def _check_owner(self) -> None:
        # Its connection alone proves nothing, since a child that it forked keeps that open.
        is_gone = not is_alive(self._owning_process)
        left = self._owner is not None and (is_gone or not self._send(self._owner, pack("tick")))
        if left:
            self._owner = None
            last_block = ((self._owners_so_far + 1) << 32) - 1
            self._tell_nodes(self._roster.workers, "abort", block=last_block)
        if (left or is_gone) and not self._record.keep:
            self._end("the process that opened it is gone")

    # Nodes

    def _welcome(self, identity: bytes, hello: Message) -> None:
        ours = [*sys.version_info[:2], __version__]
        if hello["versions"] != ours:
            describe = "Python {}.{} with jupyter-pool {}".format
            self._end(
                f"Workers on {hello['host']} run {describe(*hello['versions'])}, but this notebook "
                f"runs {describe(*ours)}, and they cannot exchange code. Set `python` to an "
                "interpreter that matches.",
                "StartError",
            )
            return
        node = self._roster.add_node(identity, hello)
        info = self._controller.engine_info
        self._send(identity, pack("welcome", ranks=list(node.ranks), engine_info=info))
        self._changed()

    def _from_node(self, node: Node, message: Message, raw: bytes) -> None:
        match message["kind"]:
            case "output":
                for rank, kind, content in message["events"]:
                    if kind in ("stdout", "stderr", "log"):
                        self._logs.write(rank, content)
                if self._owner is not None:
                    self._send(self._owner, raw)
            case "stacks" | "stored" | "queried":
                self._send(message["client"], raw)
            case "worker":
                self._worker_changed(message["rank"], message["facts"])
            case "launchable" if self._mpi and self._mpi.offer(node, message):
                self._tell_nodes(
                    self._roster.workers, "start", afresh=True, **self._mpi.next_launch()
                )
            case "relay" if self._mpi and (other := self._mpi.node_named(message.pop("to"))):
                self._send(other.identity, pack(**message, sender=self._mpi.name_of(node)))
            case "failed":
                self._end(f"On {node.host}: {message['reason']}", "StartError")
            case "terminated":
                self._lose_node(node, f"the supervisor on {node.host} was told to end (SIGTERM)")

    def _worker_changed(self, rank: int, facts: Message) -> None:
        if "identity" in facts:
            self._controller.admit(facts["identity"])
        if facts["state"] == "lost":
            if facts["terminated"]:
                self._spawn(self._lose_unless_job_ended([rank], facts["reason"]))
            else:
                self._lose([rank], facts["reason"])
            return
        self._roster.workers[rank].update(facts)
        if not self._is_open and self._roster.count("ready") == self._roster.size:
            self._is_open = True
            self._last_use = time.monotonic()
        if self._is_open or self._job.scheduler.remote:
            self._changed()

    def _lose(self, ranks: Iterable[int], reason: str) -> None:
        for rank in ranks:
            worker = self._roster.workers[rank]
            if worker["state"] == "lost" or self._ending:
                continue
            self._controller.dismiss(rank)
            self._logs.write(rank, f"Worker lost: {reason}\n".encode())
            worker.update(state="lost", reason=reason)
            worker["beyond_repair"] = self._roster.node_of(rank).gone
            if not self._is_open:
                log = indent(tail(worker_log(self._record.folder, rank), 15), "    ")
                self._end(f"Worker {rank} on {worker['host']} did not start:\n{log}", "StartError")
        self._changed()

    def _lose_node(self, node: Node, reason: str) -> None:
        node.gone = True
        if not self._ending:
            self._spawn(self._lose_unless_job_ended(node.ranks, reason))

    async def _lose_unless_job_ended(self, ranks: Sequence[int], reason: str) -> None:
        """A scheduler's signal arrives before its explanation, which is the better reason."""
        await self._job.await_end(1)
        if self._job.scheduler.remote and any(self._roster.node_of(rank).gone for rank in ranks):
            await self._job.await_end(3)
        self._lose(ranks, reason)
        for node in self._roster.nodes.values():
            for rank in node.ranks if node.gone else ():
                self._roster.workers[rank]["beyond_repair"] = True
        if not self._roster.living_nodes:
            self._end(reason, "WorkerLostError")

    async def _lose_unless_suspended(self, node: Node) -> None:
        if (await self._job.refresh()).state == "suspended":
            node.silent_ticks = 0
        elif node.silent_ticks >= SILENT_TICKS:
            node.gone = True
            reason = f"node {node.host} is unreachable: it has been silent for {SILENCE_SECONDS} s"
            self._lose(node.ranks, reason)
            if not self._roster.living_nodes:
                self._end(reason, "WorkerLostError")

    # Time

    async def _tick(self) -> None:
        options = self._job.request.options
        default = DEFAULT_IDLE_SECONDS if self._job.scheduler.remote else float("inf")
        idle_limit = default if options.idle_timeout is None else options.idle_timeout
        while True:
            await asyncio.sleep(TICK_SECONDS)
            self._check_owner()
            self._clients = {client for client in self._clients if self._send(client, pack("tick"))}
            for node in self._roster.living_nodes:
                node.silent_ticks += 1
                if not self._send(node.identity, pack("tick")):
                    self._lose_node(node, f"the supervisor on {node.host} died")
                elif node.silent_ticks == SILENT_TICKS:
                    self._spawn(self._lose_unless_suspended(node))
            if not self._is_open:
                self._starting_ticks += self._job.status.state == "running"
                if self._starting_ticks * TICK_SECONDS > START_SECONDS:
                    self._fail_start(f"has run for {START_SECONDS // 60} minutes without workers")
            elif self._controller.is_busy:
                self._last_use = time.monotonic()
            elif time.monotonic() - self._last_use > idle_limit:
                self._end(
                    f"it was idle for {idle_limit / 60:.3g} minutes (`--idle-timeout` changes that)"
                )

    def _judge_job(self) -> None:
        status = self._job.status
        if status.hopeless and not self._roster.nodes:
            self._end(f"{self._job.title} can never start: {status.reason}", "SchedulerError")
        elif status.state == "ended" and self._is_open:
            self._end(f"{self._job.title} ended: {status.reason}", "WorkerLostError")
        elif status.state == "ended":
            self._fail_start(f"ended before its workers started: {status.reason}")

    def _fail_start(self, what: str) -> None:
        from pool._environment import explain_start

        log = tail(self._job.request.log, 15)
        evidence = f"Its log ends:\n{indent(log, '    ')}" if log else "It wrote no log."
        cause = explain_start(f"{what}\n{log}", self._record.python)
        text = f"{self._job.title} {what.rstrip('.')}. {evidence}\n{cause}"
        self._end(text.rstrip(), "StartError")

    # The end

    def _end(self, reason: str, error: str = "PoolClosedError") -> None:
        """`error` names what the notebook raises when it next needs the pool."""
        if self._ending is None:
            self._ending = {"reason": reason, "error": error}
            self._ended.set()

    async def _close(self) -> None:
        assert self._ending is not None
        if self._is_open:
            self._publish()
        # Idle workers get a moment to flush their files before the job is cancelled.
        self._tell_nodes(self._roster.workers, "stop")
        for _ in range(150 if self._is_open else 0):
            if not any(self._send(n.identity, pack("tick")) for n in self._roster.living_nodes):
                break
            await asyncio.sleep(0.01)
        try:
            await self._job.cancel()
        except PoolError as error:
            self._ending["leftover"] = f"{self._job.title} could not be cancelled: {error}"
        self._record.ending = self._ending["reason"]
        mark_closed(self._record)
        self._publish(closed=True)
        # Clients hang up when they have read that.
        for _ in range(100):
            if not any(self._send(client, pack("tick")) for client in self._clients):
                break
            await asyncio.sleep(0.01)
