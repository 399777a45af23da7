"""The head's one socket, which its clients and its nodes share."""

import asyncio
from collections.abc import Callable, Collection

import zmq

from pool._head.spool import Backlog
from pool._protocol.messages import Message, Tick, encode
from pool._protocol.replay import Replay, is_frame
from pool._transport.sockets import Socket, is_readable

_LOOK_SECONDS = 0.01
_READ_AT_ONCE = 100  # messages, so that a flood holds up no timer
_MORE_AT_ONCE = int(zmq.SNDMORE | zmq.NOBLOCK)


class Router:
    """Sends to peers, and hands on what they send.

    A peer is known by its ZeroMQ identity. Needs a running event loop.
    """

    def __init__(self, socket: Socket, receive: Callable[[bytes, bytes], None]) -> None:
        self._socket = socket
        self._receive = receive
        self._loop = asyncio.get_running_loop()
        self._will_read = False
        self._far: dict[bytes, tuple[Replay, Backlog]] = {}  # the peers that number their messages
        self._loop.add_reader(socket.fileno(), self._read)
        self._read_soon()

    def _read_soon(self) -> None:
        if not self._will_read:
            self._will_read = True
            self._loop.call_soon(self._read)

    def _read(self) -> None:
        self._will_read, has_more = True, True
        try:
            for _ in range(_READ_AT_ONCE):
                if not (has_more := is_readable(self._socket)):
                    break
                self._take(*self._socket.recv_multipart()[:2])
        finally:
            self._will_read = False
            if has_more:
                self._read_soon()

    def _take(self, identity: bytes, data: bytes) -> None:
        if not is_frame(data):
            self._receive(identity, data)
            return
        if identity not in self._far:
            self._far[identity] = Replay(backlog := Backlog()), backlog
        if (message := self._far[identity][0].take(data)) is not None:
            self._receive(identity, message)
        self._loop.call_soon(self._flush, identity)

    def send(self, identity: bytes, message: Message | bytes) -> bool:
        """Send a message, or one that is encoded already. False if that peer has disconnected.

        One for a far peer waits for its return.
        """
        data = message if isinstance(message, bytes) else encode(message)
        if identity not in self._far:
            return self._send_raw(identity, data)
        self._far[identity][1].append(data)
        self._loop.call_soon(self._flush, identity)
        return True

    def backlog_bytes(self, identity: bytes) -> int:
        return self._far[identity][1].spool.size if identity in self._far else 0

    def discard_backlog(self, identity: bytes) -> None:
        while identity in self._far and self._far[identity][1]:
            self._far[identity][1].popleft()

    def _flush(self, identity: bytes) -> None:
        for frame in self._far[identity][0].frames():
            self._send_raw(identity, frame)

    def _send_raw(self, identity: bytes, data: bytes) -> bool:
        try:
            self._socket.send(identity, _MORE_AT_ONCE)
            self._socket.send(data)
        except zmq.ZMQError:
            return False
        finally:
            self._read_soon()  # a send can swallow the edge that announces incoming messages
        return True

    def reaches(self, identity: bytes) -> bool:
        """Whether that peer is connected. This also tells it that the head is alive."""
        return self._send_raw(identity, encode(Tick()))

    async def await_hang_ups(self, peers: Callable[[], Collection[bytes]], seconds: float) -> None:
        for _ in range(round(seconds / _LOOK_SECONDS)):
            if not any(map(self.reaches, peers())):
                return
            await asyncio.sleep(_LOOK_SECONDS)
