"""A client's connection to a pool's head: its requests, their replies, and the pool's status."""

import itertools
import logging
import subprocess
import threading
import traceback
import weakref
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import msgspec
import zmq
from msgspec.structs import replace

from pool._client.io_thread import IoThread
from pool._common.errors import PoolError
from pool._common.logs import tail
from pool._common.timeouts import SILENCE_SECONDS, SILENT_TICKS, TICK_SECONDS
from pool._protocol import format_1
from pool._protocol.control import (
    Ending,
    Hello,
    NodeReply,
    NodeRequest,
    Output,
    PoolState,
    PoolStatus,
    SetOwnerStatus,
    ToClient,
    Welcome,
)
from pool._protocol.messages import PROTOCOL, Reply, Request, Unsupported, encode
from pool._state.jobs import end_without_head
from pool._state.pools import PoolRecord
from pool._transport.sockets import (
    LOOPBACK,
    Keys,
    connect,
    new_socket,
    waiting_frames,
    watch_disconnect,
)

R = TypeVar("R", bound=Reply)

logger = logging.getLogger(__name__)
_decode = msgspec.msgpack.Decoder(ToClient).decode
# A new head says nothing until it has imported ipyparallel, perhaps over a slow file system.
_FIRST_WORD_TICKS = 20 * SILENT_TICKS


class Replies(list[Reply]):
    """What has come for one request. Replies are collected for as long as this is kept."""

    def silent(self, ranks: Iterable[int]) -> set[int]:
        """Those of `ranks` whose nodes have not answered."""
        if any(isinstance(reply, Unsupported) for reply in self):
            return set()
        return set(ranks).difference(*(r.ranks for r in self if isinstance(r, NodeReply)))


class HeadConnection(IoThread):
    """Asks the head, and follows the pool's status.

    `status` is the head's latest account of the pool. It is replaced, never changed.
    """

    def __init__(
        self, record: PoolRecord, *, owns: bool, process: "subprocess.Popen[bytes] | None" = None
    ) -> None:
        super().__init__()
        self.record = record
        self.keys = Keys(*record.keys)
        self.address = LOOPBACK if record.listen == "0.0.0.0" else record.listen
        self.status = PoolStatus(PoolState.STARTING)
        self.welcome: Welcome | None = None
        # Subscribers, called on the I/O thread.
        self.on_output: list[Callable[[list[Any]], None]] = []
        self.on_status: list[Callable[[], None]] = []
        self.on_tick: list[Callable[[], None]] = []

        self._owns = owns
        self._process = process  # the head's, if this process has just started it
        self._ids = itertools.count(2)
        self._awaited = weakref.WeakValueDictionary[int, Replies]()
        self._owner_status = SetOwnerStatus()
        self._patience = SILENT_TICKS if process is None else _FIRST_WORD_TICKS
        old = format_1.Translator() if record.format == 1 else None
        self._encode: Callable[[Request], bytes | None] = old.encode if old else encode
        self._decode: Callable[[bytes], ToClient] = old.decode if old else _decode
        self._socket = new_socket(zmq.DEALER)
        self.read(self._socket, self._receive)
        self.read(watch_disconnect(self._socket), self._head_hung_up)
        connect(self._socket, self.keys, self.address, record.port)
        self._send(Hello(PROTOCOL, owns, self._pid, id=1))

    def start(self) -> None:
        if self._process is not None:
            self.record.claim()  # a new pool cannot refuse, and its welcome takes a while
        self._thread.start()

    # For any thread

    @property
    def is_closed(self) -> bool:
        return self.status.state is PoolState.CLOSED

    def send(self, request: Request) -> None:
        self.call_soon(lambda: self._send(request))

    def ask(self, request: Request) -> Replies:
        """Send `request` with an id, and return the list that its replies will go in."""
        replies = self._awaited[number := next(self._ids)] = Replies()
        self.send(replace(request, id=number))
        return replies

    def request(self, request: Request, kind: type[R], seconds: float | None = None) -> R | None:
        """The head's reply. None if the pool closed or the time ran out."""
        replies = self.ask(request)
        self.wait_until(lambda: replies, seconds)
        return next(iter(self._check(replies, kind)), None)

    def request_nodes(
        self, request: NodeRequest, kind: type[R], seconds: float | None = None
    ) -> list[R]:
        """The replies of the nodes that answer in time. One that is gone is not waited for."""
        replies = self.ask(request)
        self.wait_until(
            lambda: all(
                self.status.workers[r].beyond_repair for r in replies.silent(request.ranks)
            ),
            seconds,
        )
        return self._check(replies, kind)

    def _check(self, replies: Replies, kind: type[R]) -> list[R]:
        if any(isinstance(reply, Unsupported) for reply in replies):
            raise PoolError(
                f"The pool {self.record.name} was opened by {self.record.opened_by}, so this "
                "cannot be done from here. Use that release, or close the pool and open a new one."
            )
        return [reply for reply in replies if isinstance(reply, kind)]

    def set_owner_status(self, **changes: Any) -> None:
        """Tell the head of changes to the fields of `SetOwnerStatus`."""

        def send_if_new() -> None:
            if self._owner_status != (status := replace(self._owner_status, **changes)):
                self._owner_status = status
                self._send(status)

        self.call_soon(send_if_new)

    def hang_up(self, reason: str) -> None:
        """End this connection, and leave the pool as it is."""
        self.call_soon(lambda: self._set_closed(Ending(reason)))
        self.join()

    # For the I/O thread

    def _run(self) -> None:
        try:
            self.call_later(TICK_SECONDS, self._tick)
            while not self.is_closed:
                self._step()
        except Exception:
            report = f"jupyter-pool hit a bug; please report it:\n{traceback.format_exc()}"
            self._set_closed(Ending(report, "PoolError"))
        finally:
            self._socket.disable_monitor()
            self._release()
            if self._owns:
                self.record.disclaim()
            if self._process is not None:
                threading.Thread(target=self._process.wait, daemon=True).start()

    def _send(self, request: Request) -> None:
        if (data := self._encode(request)) is None:
            self._deliver(Unsupported(id=request.id))
        else:
            self._socket.send(data)

    def _receive(self) -> None:
        # Bounded, so that a flood of output cannot keep an interrupt from being sent.
        for data in itertools.islice(waiting_frames(self._socket), 100):
            self._patience = SILENT_TICKS
            try:
                message = self._decode(data)
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                if self.record.format != 1 and msgspec.msgpack.decode(data)["kind"] == "state":
                    raise  # to skip a status would be to wait for ever
                logger.debug("Skipping a message of another release: %s", error)
                continue
            match message:
                case Output(events):
                    for callback in self.on_output:
                        callback(events)
                case PoolStatus():
                    self._set_status(message)
                case Welcome():
                    if self._owns and self._process is None and not message.refused:
                        self.record.claim()
                    self.welcome = message
                    self._set_status(self.status)
                case Reply():
                    self._deliver(message)

    def _deliver(self, reply: Reply) -> None:
        if (replies := self._awaited.get(reply.id)) is not None:
            replies.append(reply)
            self.notify()

    def _set_status(self, status: PoolStatus) -> None:
        if self.is_closed:
            return
        if status.state is not self.status.state:
            logger.info("The pool %s is %s", self.record.name, status.state)
        if status.job.id is not None and status.job.id not in self.record.jobs:
            self.record.jobs.append(status.job.id)
        self.status = status
        try:
            for callback in list(self.on_status):
                callback()
        finally:
            self.notify()

    def _set_closed(self, ending: Ending) -> None:
        ending = self.status.ending or ending
        self._set_status(replace(self.status, state=PoolState.CLOSED, ending=ending))

    def _tick(self) -> None:
        self.call_later(TICK_SECONDS, self._tick)
        self._patience -= 1
        if self._patience <= 0:
            self._lose_head(f"has not answered for {SILENCE_SECONDS} s")
        elif self._process is not None and self._process.poll() is not None:
            self._head_hung_up()
        for callback in self.on_tick:
            callback()

    def _head_hung_up(self) -> None:
        while not self.is_closed and self._socket.poll(0):
            self._receive()
        self._lose_head("is gone")

    def _lose_head(self, how: str) -> None:
        if self.is_closed:
            return
        reason = f"the pool's controller (process {self.record.pid}) {how}"
        if log := tail(self.record.folder / "head.log", 8):
            reason += f". Its log ends:\n{log}"
        if self._owns:
            try:
                end_without_head(self.record.name)
            except (PoolError, OSError) as error:
                reason += f". Its job may still be there: {error}"
        was_open = self.status.state is PoolState.OPEN
        self._set_closed(Ending(reason, "WorkerLostError" if was_open else "StartError"))
