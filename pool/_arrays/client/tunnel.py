"""Dask's connections between a far notebook and the workers, which run through the head."""

import asyncio
import contextlib
from collections.abc import Container

import dask

from pool._arrays import dask_internals, loop_thread
from pool._client.connection import HeadConnection
from pool._client.reports import ended_error
from pool._common.errors import PoolError
from pool._protocol.control import OpenTunnel, TunnelOpen
from pool._protocol.streams import Streams
from pool._transport.sockets import LOOPBACK

# A connection that is made during a cut waits for its end.
PATIENT = {"distributed.comm.timeouts.connect": "24h"}


def open_tunnel(
    head: HeadConnection, scheduler_port: int, workers: Container[str], undo: contextlib.ExitStack
) -> int:
    """Lead both ways, until `undo`. Returns the port of the head at which the scheduler is."""
    streams = Streams(head.send, lambda *_: (LOOPBACK, scheduler_port), first_number=1)
    loop = loop_thread.call(asyncio.get_running_loop)
    doors: dict[str, asyncio.Future[int]] = {}

    async def redirect(address: str) -> str:
        if f"tls://{address}" not in workers:
            return address
        if address not in doors:
            host, _, port = address.rpartition(":")
            doors[address] = asyncio.ensure_future(streams.listen(LOOPBACK, 0, (host, int(port))))
        return f"{LOOPBACK}:{await doors[address]}"

    head.on_stream = lambda message: loop.call_soon_threadsafe(streams.receive, message)
    undo.callback(loop.call_soon_threadsafe, streams.close)
    undo.enter_context(dask_internals.redirecting(redirect))
    undo.enter_context(dask.config.set(PATIENT))
    if (reply := head.request(OpenTunnel(), TunnelOpen)) is None:
        raise ended_error(head)
    if not reply.port:
        raise PoolError("Dask cannot start: the head has no free port. Give `ports` a wider range.")
    return reply.port
