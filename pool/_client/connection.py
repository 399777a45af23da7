"""A client's connection to a pool's head: its requests, their replies, and the pool's status."""

import itertools
import logging
import math
import secrets
import subprocess
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
import zmq
from msgspec.structs import replace

from pool._client.io_thread import IoThread
from pool._common.errors import PoolError
from pool._common.logs import tail
from pool._common.timeouts import SILENCE_SECONDS, SILENT_TICKS, TICK_SECONDS
from pool._config import from_plain
from pool._protocol import format_1
from pool._protocol.control import (
    Abort,
    Close,
    Ending,
    GetActivity,
    GetStacks,
    Hello,
    NodeReply,
    NodeRequest,
    Output,
    PoolState,
    PoolStatus,
    SetOwnerStatus,
    Stream,
    ToClient,
    Welcome,
)
from pool._protocol.messages import PROTOCOL, Reply, Request, Unsupported, encode
from pool._protocol.replay import Outbox, Replay, is_frame
from pool._state.jobs import end_without_head
from pool._state.pools import PoolRecord
from pool._transport.sockets import (
    Keys,
    connect,
    new_socket,
    waiting,
    waiting_frames,
    watch_disconnect,
)

if TYPE_CHECKING:
    from pool._client.via.link import Link

R = TypeVar("R", bound=Reply)

logger = logging.getLogger(__name__)
_decode = msgspec.msgpack.Decoder(ToClient).decode
# A new head says nothing until it has imported ipyparallel, perhaps over a slow file system.
_FIRST_WORD_TICKS = 20 * SILENT_TICKS


_URGENT = (Abort, Close, GetActivity, GetStacks)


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
        self.address = record.head_address()
        # Workers cannot dial a far owner, and its connection may come and go.
        self.is_far = owns and (record.is_mirror or not record.is_here)
        self.round_trip = 0.0  # seconds, if it is far
        self.link: Link | None = None
        self.refresh_logs: Callable[[], None] = lambda: None
        self.status = PoolStatus(PoolState.STARTING)
        self.welcome: Welcome | None = None
        # Subscribers, called on the I/O thread.
        self.on_output: list[Callable[[list[Any]], None]] = []
        self.on_stream: Callable[[Stream], object] = lambda _: None
        self.on_status: list[Callable[[], None]] = []
        self.on_tick: list[Callable[[], None]] = []

        self._owns = owns
        self._process = process  # the head's, if this process has just started it
        self._ids = itertools.count(2)
        self._awaited = weakref.WeakValueDictionary[int, Replies]()
        self._owner_status = SetOwnerStatus()
        self._silent_ticks = 0 if process is None else -_FIRST_WORD_TICKS
        patience = from_plain(record.options).patience / TICK_SECONDS if owns else SILENT_TICKS
        self._patient_ticks = math.inf if self.is_far else patience
        self._is_connected = True
        self._outbox = Outbox()
        self._replay = Replay(self._outbox) if self.is_far else None
        self._timed: tuple[float, Replies] | None = None
        old = format_1.Translator() if record.format == 1 else None
        self._encode: Callable[[Request], bytes | None] = old.encode if old else encode
        self._decode: Callable[[bytes], ToClient] = old.decode if old else _decode
        self._socket = new_socket(zmq.DEALER)
        self.read(self._socket, self._receive)
        self._socket.routing_id = secrets.token_hex(16).encode()
        self._monitor = watch_disconnect(self._socket)
        self.read(self._monitor, self._disconnected)
        connect(self._socket, self.keys, self.address, record.port)
        self.send_now(Hello(PROTOCOL, owns, self._pid, self.is_far, id=1))

    def start(self) -> None:
        if self._process is not None:
            self.record.claim()  # a new pool cannot refuse, and its welcome takes a while
        self._thread.start()

    # For any thread

    @property
    def is_closed(self) -> bool:
        return self.status.state is PoolState.CLOSED

    @property
    def is_silent(self) -> bool:
        return self._silent_ticks >= SILENT_TICKS or not self._is_connected

    @property
    def is_lagging(self) -> bool:
        """Whether a far head has owed an answer for longer than is usual."""
        timed = self._timed
        return timed is not None and time.monotonic() > timed[0] + self.round_trip + 0.5

    def attend(self) -> None:
        if self.link is not None and threading.current_thread() is threading.main_thread():
            self.link.prompts.answer()

    def send(self, request: Request) -> None:
        self.call_soon(lambda: self.send_now(request))

    def give_up(self) -> None:
        """Stop waiting for a head that is silent. If it is on this host, end it and its job."""
        self.call_soon(partial(self._lose_head, f"has not answered for {SILENCE_SECONDS} s"))

    def hear_of_end(self, reason: str) -> None:
        """The head has ended while the connection was down."""
        self.call_soon(lambda: self._set_closed(Ending(reason)))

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

        def is_awaited(rank: int) -> bool:
            worker = self.status.workers.get(rank)
            return worker is not None and not (worker.beyond_repair or worker.awaits_job)

        self.wait_until(lambda: not any(map(is_awaited, replies.silent(request.ranks))), seconds)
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
                self.send_now(status)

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

    def send_now(self, request: Request, part_of: int = 0) -> None:
        """`part_of` names a large transfer, whose rest `discard_parts` can call off."""
        if (data := self._encode(request)) is None:
            self._deliver(Unsupported(id=request.id))
        elif self._replay is None:
            self._socket.send(data)
        else:
            if isinstance(request, Abort):
                self._outbox.discard([request.block])
            self._outbox.add(data, part_of, is_urgent=isinstance(request, _URGENT))
            self._flush()

    def discard_parts(self, transfers: Collection[int]) -> None:
        self._outbox.discard(transfers)

    def _flush(self) -> None:
        for frame in self._replay.frames() if self._replay else ():
            self._socket.send(frame)

    def _arrivals(self) -> Iterator[bytes]:
        # Bounded, so that a flood of output cannot keep an interrupt from being sent.
        for data in itertools.islice(waiting_frames(self._socket), 100):
            self._silent_ticks, self._is_connected = 0, True
            if self._replay is None or not is_frame(data):
                yield data
            elif (message := self._replay.take(data)) is not None:
                yield message
        self._flush()

    def _receive(self) -> None:
        for data in self._arrivals():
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
                case Stream():
                    self.on_stream(message)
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
            if self._timed and replies is self._timed[1]:
                self.round_trip, self._timed = min(5.0, time.monotonic() - self._timed[0]), None
            self.notify()

    def _set_status(self, status: PoolStatus) -> None:
        if self.is_closed:
            return
        if status.state is not self.status.state:
            logger.info("The pool %s is %s", self.record.name, status.state)
        if status.jobs:
            self.record.note_jobs({number: job.id or "" for number, job in status.jobs.items()})
            is_open = status.state is PoolState.OPEN
            self.record.note_staffing(len(status.workers) * is_open, status.renewals)
        elif status.job.id is not None and status.job.id not in self.record.jobs:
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
        self._silent_ticks += 1
        if self.is_far and self._timed is None and self.welcome:  # which also shows that it lives
            self._timed = time.monotonic(), self.ask(GetActivity())
        if self._silent_ticks >= self._patient_ticks:
            self._lose_head(f"has not answered for {self._patient_ticks * TICK_SECONDS:g} s")
        elif self._process is not None and self._process.poll() is not None:
            self._head_hung_up()
        for callback in self.on_tick:
            callback()

    def _disconnected(self) -> None:
        if self._replay is None:
            self._head_hung_up()
            return
        list(waiting(self._monitor))
        self._receive()
        self._is_connected = False
        self._replay.reconnected()
        self._flush()
        if not self.record.is_mirror:  # from another login node, where nothing comes between
            self._head_hung_up()

    def _head_hung_up(self) -> None:
        while not self.is_closed and self._socket.poll(0):
            self._receive()
        self._lose_head("is gone")

    def _lose_head(self, how: str) -> None:
        if self.is_closed:
            return
        if self.record.is_mirror and self._owns:
            via = f"--via {self.record.options['via']}"
            leftover = (
                "The pool could not be reached, so it runs until its idle timeout. To end it "
                f"sooner: pool close {self.record.name} {via}"
            )
            self._set_closed(Ending("this process gave up its connection", leftover=leftover))
            return
        reason = f"the pool's head (process {self.record.pid}) {how}"
        if log := tail(self.record.folder / "head.log", 8):
            reason += f". Its log ends:\n{log}"
        if self._owns and not self.is_far:
            try:
                end_without_head(self.record.name)
            except (PoolError, OSError) as error:
                reason += f". Its job may still be there: {error}"
        was_open = self.status.state is PoolState.OPEN
        self._set_closed(Ending(reason, "WorkerLostError" if was_open else "StartError"))
