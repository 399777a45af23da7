"""The head's one socket, which its clients and its nodes share."""

import asyncio
from collections.abc import Callable, Collection

import zmq
from zmq.eventloop.zmqstream import ZMQStream

from pool._protocol.messages import Message, Tick, encode
from pool._transport.sockets import Socket

_LOOK_SECONDS = 0.01


class Router:
    """Sends to peers, and hands on what they send.

    A peer is known by its ZeroMQ identity. Needs a running event loop.
    """

    def __init__(self, socket: Socket, receive: Callable[[bytes, bytes], None]) -> None:
        self._socket = socket
        self._loop = asyncio.get_running_loop()
        self._stream = ZMQStream(socket)
        self._stream.on_recv(lambda frames: receive(frames[0], frames[1]))

    def send(self, identity: bytes, message: Message | bytes) -> bool:
        """Send a message, or one that is encoded already. False if that peer has disconnected."""
        data = message if isinstance(message, bytes) else encode(message)
        try:
            self._socket.send_multipart([identity, data], zmq.NOBLOCK)
        except zmq.ZMQError:
            return False
        finally:
            # A send can swallow the edge that announces incoming messages.
            self._loop.call_soon(self._stream.flush, zmq.POLLIN)
        return True

    def reaches(self, identity: bytes) -> bool:
        """Whether that peer is connected. This also tells it that the head is alive."""
        return self.send(identity, Tick())

    async def await_hang_ups(self, peers: Callable[[], Collection[bytes]], seconds: float) -> None:
        for _ in range(round(seconds / _LOOK_SECONDS)):
            if not any(map(self.reaches, peers())):
                return
            await asyncio.sleep(_LOOK_SECONDS)
