"""One pool from its first job's submission to its end, and the clients that steer it.

The head is a process of its own because the notebook cannot be trusted to be there. It submits the
jobs and it cancels them, so a kernel killed at any moment leaves nothing behind.
"""

import asyncio
import contextlib
import logging
import time
from concurrent.futures import Future
from functools import partial
from typing import assert_never

import msgspec
import psutil
from msgspec.structs import replace

from pool._common.errors import PoolError
from pool._common.processes import is_alive
from pool._common.timeouts import SILENCE_SECONDS, TICK_SECONDS
from pool._head.fleet import Fleet
from pool._head.host import Host
from pool._head.lifecycle import Lifecycle
from pool._head.nodes import Nodes
from pool._head.renewal import Renewal
from pool._head.router import Router
from pool._head.staffing import Staffing
from pool._head.tasks import Event, Tasks
from pool._ipyparallel.controller import Controller
from pool._protocol import control
from pool._protocol.control import FromClient, PoolState, SavedComposite
from pool._protocol.messages import Reply, Unsupported, encode
from pool._protocol.node import FromNode, GpuFailed, Join, Stop
from pool._state.jobs import mark_closed
from pool._state.pools import PoolRecord
from pool._transport.sockets import Keys, Socket

logger = logging.getLogger(__name__)
_decode_from_node = msgspec.msgpack.Decoder(FromNode).decode
_decode_from_others = msgspec.msgpack.Decoder(FromClient | Join).decode
_DEFAULT_IDLE_SECONDS = 30 * 60
_MOST_BACKLOG_BYTES = 2**30  # past which an absent owner gets no more text
# The state lists every worker, so a large pool's changes are gathered before it is sent.
_GATHER_SECONDS_PER_WORKER = 1e-4


async def run_pool(
    record: PoolRecord, socket: Socket, opener: psutil.Process, submission: Future[str]
) -> None:
    await _Head(record, socket, opener).run(submission)


class _Head:
    """Answers clients, publishes the pool's status, and decides when the pool ends."""

    def __init__(self, record: PoolRecord, socket: Socket, opener: psutil.Process) -> None:
        self._record = record
        self._lifecycle = Lifecycle(record.folder / "head.log")
        self._fleet = fleet = Fleet(record, self._lifecycle, self._changed)
        self._controller = Controller(Keys(*record.keys), record.listen)
        self._router = Router(socket, self._receive)
        self._nodes = Nodes(self._lifecycle, self._router, fleet, self._controller, self._changed)
        self._roster = self._nodes.roster
        self._tasks = Tasks(self._roster.workers, self._nodes.send, self._tell)
        parts = self._lifecycle, fleet, self._nodes, self._tasks
        self._renewal = Renewal(*parts, self._publish, self._say)
        self._nodes.stops = self._renewal.stops
        self._staffing = Staffing(*parts, self._renewal, self._say)
        self._steering = asyncio.Lock()
        self._host = Host(self._lifecycle, fleet, record.listen)
        # None for an owner on another host, which is only ever away.
        self._owning_process = None if record.options.get("via") else opener
        self._owner_heard = time.monotonic()
        self._owner: bytes | None = None
        self._owners_so_far = 0
        self._clients: set[bytes] = set()
        self._displaced: set[bytes] = set()  # owners whose queued requests come too late
        self._manifest: dict[str, SavedComposite] = {}
        self._owner_status = control.SetOwnerStatus()
        self._publishing = False

    async def run(self, submission: Future[str]) -> None:
        lifecycle = self._lifecycle
        lifecycle.spawn(self._tick())
        try:
            self._fleet.first.id = await asyncio.wrap_future(submission)
            lifecycle.spawn(self._fleet.first.poll())
            self._changed()
        except PoolError as error:
            lifecycle.end(str(error), type(error).__name__)
        await lifecycle.ended.wait()
        await self._close()

    def _receive(self, identity: bytes, data: bytes) -> None:
        if node := self._roster.nodes.get(identity):
            self._nodes.heard(node)
            if not node.gone:
                self._nodes.receive(node, message := _decode_from_node(data))
                self._pass_on(message, data)
            return
        if identity in self._displaced:
            return
        if identity == self._owner:
            self._owner_heard = time.monotonic()
        try:
            request = _decode_from_others(data)
        except msgspec.ValidationError as error:
            logger.info("A client sent a request that this release cannot read: %s", error)
            self._router.send(identity, Unsupported(id=msgspec.msgpack.decode(data).get("id", 0)))
            return
        if isinstance(request, Join):
            self._nodes.admit(identity, request)
        elif isinstance(request, control.Deliver):
            if identity == self._owner:
                if self._tasks.is_paused or self._nodes.is_holding:
                    request = self._tasks.turn_back_blocks(request)
                self._nodes.send(request)
                self._tasks.note_given(request)
        elif isinstance(request, control.ForTasks):
            if identity == self._owner:
                self._tasks.obey(request)
                if request.id:
                    self._router.send(identity, control.Acknowledged(id=request.id))
        elif isinstance(request, control.ForHost):
            self._host.obey(request, partial(self._router.send, identity))
        elif isinstance(request, control.NodeRequest):
            self._nodes.send(replace(request, client=identity))
            if isinstance(request, control.Abort):
                self._tasks.note_abandoned(request.block)
        elif isinstance(request, control.ForStaffing):
            self._lifecycle.spawn(self._staff(identity, request))
        elif (reply := self._answer(identity, request)).id:
            self._router.send(identity, reply)

    def _pass_on(self, message: FromNode, data: bytes) -> None:
        """A node's reply goes to whoever asked, and its output to the owner."""
        if isinstance(message, control.NodeReply):
            self._router.send(message.client, data)
        elif isinstance(message, control.Output):
            if (more := self._tasks.note_output(message.events)) or self._is_far_behind():
                self._tell(message.events + more)
            elif self._owner is not None:
                self._router.send(self._owner, data)
        elif isinstance(message, GpuFailed):
            self._publish()  # ahead of the end of the block that caused it

    def _is_far_behind(self) -> bool:
        return self._router.backlog_bytes(self._owner or b"") > _MOST_BACKLOG_BYTES

    def _tell(self, events: list[Event]) -> None:
        if self._is_far_behind():  # the logs have it all
            events = [event for event in events if event[1] not in ("stdout", "stderr")]
        if self._owner is not None and events:
            self._router.send(self._owner, control.Output(events))

    def _say(self, text: str) -> None:
        logger.info("%s", text)
        self._tell([(-1, "notice", text)])

    def _changed(self) -> None:
        self._staffing.judge()
        if not self._publishing:
            self._publishing = True
            delay = self._roster.size * _GATHER_SECONDS_PER_WORKER
            asyncio.get_running_loop().call_later(delay, self._publish)

    def _publish(self, *, closed: bool = False) -> None:
        self._publishing = False
        fleet, renewal, ending = self._fleet, self._renewal, self._lifecycle.ending
        is_waiting = fleet.first.status.is_waiting and not self._roster.nodes
        state = PoolState.QUEUED if is_waiting else PoolState.STARTING
        state = PoolState.CLOSED if closed else PoolState.OPEN if self._lifecycle.is_open else state
        status = control.PoolStatus(
            state,
            fleet.newest.info,
            self._roster.workers,
            ending,
            jobs={job.number: job.info for job in fleet.living if job.id},
            renewals=renewal.left,
            stops=renewal.stops(),
            is_handing_over=renewal.is_handing_over,
            job_error=self._staffing.error,
        )
        if not ending and self._record.note_staffing(self._roster.size, renewal.left):
            with contextlib.suppress(OSError):
                self._record.save()
        data = encode(status)
        for client in self._clients:
            self._router.send(client, data)
        if not ending:  # after the status, by which the owner judges a loss
            self._tasks.workers_changed()

    # Clients: the notebook that owns the pool, and `pool` commands

    def _answer(self, identity: bytes, request: control.ForHead) -> Reply:
        is_owner = identity == self._owner
        match request:
            case control.Hello():
                return self._welcome(identity, request)
            case control.GetActivity():
                said = self._owner_status if self._owner else control.SetOwnerStatus()
                idle = self._lifecycle.idle_seconds
                return control.Activity(idle, said.stuck, said.dashboard, id=request.id)
            case control.Busy():
                self._lifecycle.note_use()
            case control.SaveManifest(composites):
                self._manifest = composites
            case control.SetOwnerStatus():
                self._owner_status = request if is_owner else self._owner_status
            case control.RefreshJob():
                self._lifecycle.spawn(self._fleet.newest.refresh())
            case control.Leave():
                if is_owner:
                    self._lose_owner()
            case control.Close(reason):
                usual = (
                    "it was closed by the code that used it"
                    if is_owner
                    else "`pool close` ended it"
                )
                self._lifecycle.end(reason or usual)
            case _:
                assert_never(request)
        return control.Acknowledged(id=request.id)

    async def _staff(self, identity: bytes, request: control.ForStaffing) -> None:
        async with self._steering:
            if isinstance(request, control.Resize):
                await self._staffing.resize(request)
            else:
                await self._staffing.replace(request.ranks, afresh=request.afresh)
        self._publish()
        if request.id:
            self._router.send(identity, control.Acknowledged(id=request.id))

    def _welcome(self, identity: bytes, hello: control.Hello) -> control.Welcome:
        if hello.owns:
            self._check_owner()
            self._take_over_if_away()
            if self._owner is not None:
                return control.Welcome(refused=True, id=hello.id)
            logger.info("Process %s owns the pool", hello.pid)
            self._owner, self._owner_status = identity, control.SetOwnerStatus()
            self._owner_heard = time.monotonic()
            with contextlib.suppress(psutil.NoSuchProcess):
                self._owning_process = None if hello.is_far else psutil.Process(hello.pid)
            self._owners_so_far += 1
            self._lifecycle.note_use()
        self._clients.add(identity)
        self._publish()
        client_info, epoch = self._controller.client_info, self._owners_so_far
        return control.Welcome(
            False, client_info, epoch, self._manifest, len(self._tasks.kept), id=hello.id
        )

    def _check_owner(self) -> None:
        if self._owning_process is None:
            return
        # Its connection alone proves nothing, since a child that it forked keeps that open.
        is_gone = not is_alive(self._owning_process)
        left = self._owner is not None and (is_gone or not self._router.reaches(self._owner))
        if left:
            self._lose_owner()
        if (left or is_gone) and not self._record.keep:
            self._lifecycle.end("the process that opened it is gone")

    def _take_over_if_away(self) -> None:
        if (owner := self._owner) is None or self._owning_process is not None:
            return
        if (
            not self._router.reaches(owner)
            or time.monotonic() - self._owner_heard > SILENCE_SECONDS
        ):
            self._lose_owner()
            self._clients.discard(owner)
            self._displaced.add(owner)
            self._router.discard_backlog(owner)
            ending = control.Ending("another notebook has attached to it while this one was away")
            self._router.send(owner, control.PoolStatus(PoolState.CLOSED, ending=ending))

    def _lose_owner(self) -> None:
        """Stop its block and its loops. A kept pool's futures go on."""
        self._owner = None
        last_block = ((self._owners_so_far + 1) << 32) - 1
        self._nodes.send(control.Abort(last_block, ranks=list(self._roster.workers)))
        self._tasks.owner_left()
        self._host.close_tunnel()

    # Reasons to end, and the end

    async def _tick(self) -> None:
        lifecycle, options = self._lifecycle, self._fleet.options
        default = (
            _DEFAULT_IDLE_SECONDS if self._fleet.scheduler.remote or options.via else float("inf")
        )
        idle_limit = default if options.idle_timeout is None else options.idle_timeout
        while True:
            await asyncio.sleep(TICK_SECONDS)
            self._check_owner()
            self._clients = {
                c for c in self._clients if self._router.reaches(c) or c == self._owner
            }
            self._nodes.tick()
            if self._record.keep:
                self._record.save_if_deleted()
            self._staffing.tick()
            if not lifecycle.is_open or lifecycle.ending:
                continue
            self._renewal.tick()
            if self._controller.is_busy or self._tasks.is_busy:
                lifecycle.note_use()
            elif lifecycle.idle_seconds > idle_limit:
                lifecycle.end(
                    f"it was idle for {idle_limit / 60:.3g} minutes (`--idle-timeout` changes that)"
                )

    async def _close(self) -> None:
        ending = self._lifecycle.ending
        assert ending is not None
        if self._lifecycle.is_open:
            self._publish()
        for node in self._roster.living_nodes:
            self._router.send(node.identity, Stop())
        if self._lifecycle.is_open:
            await self._router.await_hang_ups(
                lambda: [node.identity for node in self._roster.living_nodes],
                self._fleet.options.grace + 1.5,
            )
        if leftover := await self._fleet.cancel_all():
            self._record.leftover = leftover
            advice = f"The pool itself has ended. To try again, run: pool close {self._record.name}"
            self._lifecycle.ending = replace(ending, leftover=f"{leftover}\n{advice}")
        self._record.ending = ending.reason
        with contextlib.suppress(OSError):  # its folder is gone, or its disk full
            mark_closed(self._record)
        await self._renewal.clean_up()
        self._publish(closed=True)  # on which clients hang up
        await self._router.await_hang_ups(lambda: self._clients, 1 if self._owning_process else 5)
