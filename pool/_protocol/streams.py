"""TCP connections that run as messages between a far owner and the head, for Dask.

So they outlast a cut, and need no port. Their content is Dask's own TLS.
"""

import asyncio
import contextlib
import itertools
from collections.abc import Callable
from functools import partial

from pool._protocol.control import Stream

_READ_BYTES = 256 * 1024


class Streams:
    """One end. `find` gives the address to dial for one that the other end names."""

    def __init__(
        self,
        send: Callable[[Stream], object],
        find: Callable[[str, int], tuple[str, int]],
        *,
        first_number: int,
    ) -> None:
        self._send = send
        self._find = find
        self._numbers = itertools.count(first_number, 2)  # odd at one end, and even at the other
        self._incoming: dict[int, asyncio.Queue[bytes]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._servers: list[asyncio.Server] = []

    async def listen(self, address: str, port: int, target: tuple[str, int]) -> int:
        """Have the other end dial `target` for each connection made here. Returns the port."""
        server = await asyncio.start_server(partial(self._accept, target), address, port)
        self._servers.append(server)
        return int(server.sockets[0].getsockname()[1])

    def receive(self, message: Stream) -> None:
        if message.dial is not None:
            self._incoming[message.number] = asyncio.Queue()
            self._tasks.add(task := asyncio.create_task(self._dial(message.number, message.dial)))
            task.add_done_callback(self._tasks.discard)
        elif message.number in self._incoming:
            self._incoming[message.number].put_nowait(message.data)

    def close(self) -> None:
        for server in self._servers:
            server.close()
        for incoming in self._incoming.values():
            incoming.put_nowait(b"")

    async def _accept(
        self, target: tuple[str, int], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._incoming[number := next(self._numbers)] = asyncio.Queue()
        self._send(Stream(number, dial=target))
        await self._carry(number, reader, writer)

    async def _dial(self, number: int, target: tuple[str, int]) -> None:
        try:
            ends = await asyncio.open_connection(*self._find(*target))
        except OSError:
            del self._incoming[number]
            self._send(Stream(number))
        else:
            await self._carry(number, *ends)

    async def _carry(
        self, number: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        incoming = self._incoming[number]

        async def read() -> None:
            with contextlib.suppress(OSError):
                while data := await reader.read(_READ_BYTES):
                    self._send(Stream(number, data))
            self._send(Stream(number))
            incoming.put_nowait(b"")

        reading = asyncio.create_task(read())
        with contextlib.closing(writer):
            while data := await incoming.get():
                writer.write(data)
        reading.cancel()
        del self._incoming[number]
