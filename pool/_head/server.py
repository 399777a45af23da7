"""One pool from its job's submission to its end, and the clients that steer it.

The head is a process of its own because the notebook cannot be trusted to be there. It submits the
job and it cancels the job, so a kernel killed at any moment leaves nothing behind.
"""

import asyncio
import contextlib
from concurrent.futures import Future
from textwrap import indent

import psutil

from pool._common.errors import PoolError
from pool._common.logs import tail
from pool._common.processes import is_alive
from pool._common.timeouts import TICK_SECONDS
from pool._head.jobs import JobWatch
from pool._head.lifecycle import Lifecycle
from pool._head.nodes import Nodes
from pool._head.router import Router
from pool._ipyparallel.controller import Controller
from pool._state.jobs import job_request, mark_closed
from pool._state.pools import PoolRecord
from pool._transport.sockets import Keys, Message, Socket, pack, unpack

_DEFAULT_IDLE_SECONDS = 30 * 60
_START_SECONDS = 10 * 60
# The state lists every worker, so a large pool's changes are gathered before it is sent.
_GATHER_SECONDS_PER_WORKER = 1e-4


async def run_pool(
    record: PoolRecord, socket: Socket, opener: psutil.Process, submission: Future[str]
) -> None:
    await _Head(record, socket, opener).run(submission)


class _Head:
    def __init__(self, record: PoolRecord, socket: Socket, opener: psutil.Process) -> None:
        self._record = record
        self._lifecycle = Lifecycle(record.folder / "head.log")
        self._job = JobWatch(job_request(record), self._changed)
        self._controller = Controller(Keys(*record.keys), record.listen)
        self._router = Router(socket, self._receive)
        self._nodes = Nodes(
            self._lifecycle, self._router, self._job, self._controller, self._changed
        )
        self._roster = self._nodes.roster
        self._owning_process = opener
        self._owner: bytes | None = None
        self._owners_so_far = 0
        self._clients: set[bytes] = set()
        self._manifest: object = {}
        self._declared: Message = {}  # what only the owner knows, for other clients
        self._publishing = False

    async def run(self, submission: Future[str]) -> None:
        lifecycle = self._lifecycle
        lifecycle.spawn(self._tick())
        try:
            self._job.id = await asyncio.wrap_future(submission)
            lifecycle.spawn(self._job.poll(lambda: lifecycle.is_open))
            self._changed()
        except PoolError as error:
            lifecycle.end(str(error), type(error).__name__)
        await lifecycle.ended.wait()
        await self._close()

    def _receive(self, identity: bytes, data: bytes) -> None:
        message = unpack(data)
        if node := self._roster.nodes.get(identity):
            node.silent_ticks = 0
            if not node.gone:
                self._nodes.hear(node, message)
                if "gpu_failure" in message.get("facts", ()):
                    self._publish()  # ahead of the end of the block that caused it
                # An answer goes to whoever asked, and output to the owner.
                client = self._owner if message["kind"] == "output" else message.get("client")
                if client is not None:
                    self._router.send(client, data)
        elif message["kind"] == "join":
            self._nodes.welcome(identity, message)
        else:
            self._from_client(identity, message)

    def _changed(self) -> None:
        self._judge_job()
        if not self._publishing:
            self._publishing = True
            delay = self._roster.size * _GATHER_SECONDS_PER_WORKER
            asyncio.get_running_loop().call_later(delay, self._publish)

    def _publish(self, *, closed: bool = False) -> None:
        self._publishing = False
        status = self._job.status
        waiting = status.state in ("queued", "held") and not self._roster.nodes
        state = "open" if self._lifecycle.is_open else "queued" if waiting else "starting"
        data = pack(
            "state",
            state="closed" if closed else state,
            ending=self._lifecycle.ending,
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
            self._router.send(client, data)

    # Clients: the notebook that owns the pool, and `pool` commands

    def _from_client(self, identity: bytes, message: Message) -> None:
        answer: Message = {}
        match message["kind"]:
            case "hello":
                answer = self._greet(identity, message["pid"], owns=message["owns"])
            case "busy":
                self._lifecycle.note_use()
            case "manifest":
                self._manifest = message["variables"]
            case "abort":
                self._nodes.tell("abort", message["ranks"], block=message["block"])
            case "stacks":
                self._nodes.tell("stacks", message.get("ranks"), client=identity)
            case "query":
                self._nodes.tell("query", client=identity, question=message["question"])
            case "declare" if identity == self._owner:
                self._declared = message["facts"]
            case "glance":
                declared = self._declared if self._owner else {}
                answer = {"idle": self._lifecycle.idle_seconds, "declared": declared}
            case "refresh" if self._job.id is not None:
                self._lifecycle.spawn(self._job.refresh())
            case "files":
                news = {key: message[key] for key in ("cwd", "files")}
                self._nodes.tell("files", client=identity, **news)
            case "replace":
                self._nodes.replace(message["ranks"], afresh=message["afresh"])
                self._publish()
            case "leave" if identity == self._owner:
                self._owner = None
            case "close":
                usual = "it was closed" if identity == self._owner else "`pool close` ended it"
                self._lifecycle.end(message.get("reason") or usual)
        if "ask" in message:
            self._router.send(identity, pack("answer", ask=message["ask"], **answer))

    def _greet(self, identity: bytes, pid: int, *, owns: bool) -> Message:
        if owns:
            self._check_owner()
            if self._owner is not None:
                return {"refused": True}
            self._owner, self._declared = identity, {}
            with contextlib.suppress(psutil.NoSuchProcess):
                self._owning_process = psutil.Process(pid)
            self._owners_so_far += 1
            self._lifecycle.note_use()
        self._clients.add(identity)
        self._publish()
        return {
            "client_info": self._controller.client_info,
            "epoch": self._owners_so_far,
            "manifest": self._manifest,
        }

    def _check_owner(self) -> None:
        # Its connection alone proves nothing, since a child that it forked keeps that open.
        is_gone = not is_alive(self._owning_process)
        left = self._owner is not None and (is_gone or not self._router.reaches(self._owner))
        if left:
            self._owner = None
            last_block = ((self._owners_so_far + 1) << 32) - 1
            self._nodes.tell("abort", block=last_block)
        if (left or is_gone) and not self._record.keep:
            self._lifecycle.end("the process that opened it is gone")

    # Reasons to end, and the end

    async def _tick(self) -> None:
        lifecycle, options, starting_ticks = self._lifecycle, self._job.request.options, 0
        default = _DEFAULT_IDLE_SECONDS if self._job.scheduler.remote else float("inf")
        idle_limit = default if options.idle_timeout is None else options.idle_timeout
        while True:
            await asyncio.sleep(TICK_SECONDS)
            self._check_owner()
            self._clients = set(filter(self._router.reaches, self._clients))
            self._nodes.tick()
            if not lifecycle.is_open:
                starting_ticks += self._job.status.state == "running"
                if starting_ticks * TICK_SECONDS > _START_SECONDS:
                    self._fail_start(f"has run for {_START_SECONDS // 60} minutes without workers")
            elif self._controller.is_busy:
                lifecycle.note_use()
            elif lifecycle.idle_seconds > idle_limit:
                lifecycle.end(
                    f"it was idle for {idle_limit / 60:.3g} minutes (`--idle-timeout` changes that)"
                )

    def _judge_job(self) -> None:
        status, title = self._job.status, self._job.title
        if status.hopeless and not self._roster.nodes:
            self._lifecycle.end(f"{title} can never start: {status.reason}", "SchedulerError")
        elif status.state == "ended" and self._lifecycle.is_open:
            self._lifecycle.end(f"{title} ended: {status.reason}", "WorkerLostError")
        elif status.state == "ended":
            self._fail_start(f"ended before its workers started: {status.reason}")

    def _fail_start(self, what: str) -> None:
        from pool._doctor.environment import explain_start

        log = tail(self._job.request.log, 15)
        evidence = f"Its log ends:\n{indent(log, '    ')}" if log else "It wrote no log."
        cause = explain_start(f"{what}\n{log}", self._record.python)
        text = f"{self._job.title} {what.rstrip('.')}. {evidence}\n{cause}"
        self._lifecycle.end(text.rstrip(), "StartError")

    async def _close(self) -> None:
        ending = self._lifecycle.ending
        assert ending is not None
        if self._lifecycle.is_open:
            self._publish()
        self._nodes.tell("stop")
        if self._lifecycle.is_open:  # idle workers get a moment to flush their files
            await self._router.await_hang_ups(
                lambda: [node.identity for node in self._roster.living_nodes], 1.5
            )
        try:
            await self._job.cancel()
        except PoolError as error:
            ending["leftover"] = f"{self._job.title} could not be cancelled: {error}"
        self._record.ending = ending["reason"]
        mark_closed(self._record)
        self._publish(closed=True)
        await self._router.await_hang_ups(lambda: self._clients, 1)  # as they do on reading that
