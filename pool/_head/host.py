"""What the head does for a client on another host: logs, the scheduler's commands, and tunnels."""

import asyncio
import dataclasses
from collections.abc import Callable
from functools import partial

from pool._common.errors import PoolError
from pool._common.logs import news_of
from pool._head.fleet import Fleet
from pool._head.lifecycle import Lifecycle
from pool._protocol import control
from pool._protocol.messages import Message
from pool._protocol.streams import Streams
from pool._schedulers.commands import notices_path
from pool._transport.sockets import free_port

_ACTIONS = ("priorities", "set_priority", "hold", "release")


class Host:
    """Answers the requests of `ForHost`."""

    def __init__(self, lifecycle: Lifecycle, fleet: Fleet, listen: str) -> None:
        self._lifecycle = lifecycle
        self._fleet = fleet
        self._listen = listen
        self._streams: Streams | None = None

    def obey(self, request: control.ForHost, answer: Callable[[Message], object]) -> None:
        match request:
            case control.GetLogs(offsets):
                first = self._fleet.first.request
                news = news_of(first.folder, offsets, [notices_path(first)])
                answer(control.Logs(news, id=request.id))
            case control.Steer():
                self._lifecycle.spawn(self._steer(request, answer))
            case control.OpenTunnel():
                self._lifecycle.spawn(self._open_tunnel(request, answer))
            case control.Stream() if self._streams is not None:
                self._streams.receive(request)

    def close_tunnel(self) -> None:
        if self._streams is not None:
            self._streams.close()
            self._streams = None

    async def _open_tunnel(
        self, request: control.OpenTunnel, answer: Callable[[Message], object]
    ) -> None:
        self.close_tunnel()
        self._streams = Streams(answer, lambda *address: address, first_number=2)
        try:
            port = await self._streams.listen(self._listen, free_port(self._listen), ("", 0))
        except (OSError, PoolError):
            port = 0
        answer(control.TunnelOpen(port, id=request.id))

    async def _steer(self, request: control.Steer, answer: Callable[[Message], object]) -> None:
        job, levels = self._fleet.newest, [] if request.level is None else [request.level]
        try:
            if request.action not in _ACTIONS or job.id is None:
                raise PoolError("The pool has no job yet. Try again in a moment.")
            act = partial(getattr(job.scheduler, request.action), job.request, job.id, *levels)
            found = await asyncio.to_thread(act)
        except Exception as error:  # no answer, however odd, is worth the workers' data
            answer(control.Steered((type(error).__name__, str(error)), id=request.id))
        else:
            answer(control.Steered(None, found and dataclasses.astuple(found), id=request.id))
