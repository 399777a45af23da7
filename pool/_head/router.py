"""The head's one socket, which its clients and its nodes share."""

import asyncio
from collections.abc import Callable, Collection

import zmq

from pool._protocol.messages import Message, Tick, encode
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
                self._receive(*self._socket.recv_multipart()[:2])
        finally:
            self._will_read = False
            if has_more:
                self._read_soon()

    def send(self, identity: bytes, message: Message | bytes) -> bool:
        """Send a message, or one that is encoded already. False if that peer has disconnected."""
        data = message if isinstance(message, bytes) else encode(message)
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
        return self.send(identity, Tick())

    async def await_hang_ups(self, peers: Callable[[], Collection[bytes]], seconds: float) -> None:
        for _ in range(round(seconds / _LOOK_SECONDS)):
            if not any(map(self.reaches, peers())):
                return
            await asyncio.sleep(_LOOK_SECONDS)
