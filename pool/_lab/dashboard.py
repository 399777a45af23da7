"""Dask's dashboard, relayed through the Jupyter server.

The browser shows Jupyter's credentials and never learns the dashboard's secret path. The relay goes
only to the loopback address that the pool's owner has declared, and passes on no credential.
"""

import asyncio
import contextlib
from http import HTTPStatus
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

from jupyter_server.auth.decorator import authorized, ws_authenticated
from jupyter_server.base.handlers import JupyterHandler
from jupyter_server.base.websocket import WebSocketMixin
from tornado import web, websocket
from tornado.httpclient import HTTPClientError
from tornado.simple_httpclient import SimpleAsyncHTTPClient

from pool._common.errors import PoolError
from pool._lab import RESOURCE, steering
from pool._state.pools import read_record

_SECONDS = 60  # the first visit imports Bokeh, in a kernel that may be busy
_LARGEST_MESSAGE = 256 << 20
_PASSED_HEADERS = ("Content-Type", "Cache-Control", "Location")


class _Relay(JupyterHandler):
    """The base of the handlers that pass requests on to a pool's dashboard."""

    auth_resource = RESOURCE

    async def target(self, name: str, path: str) -> str:
        """Give the dashboard's URL for this request, without its scheme."""
        try:
            address = await asyncio.to_thread(lambda: steering.dashboard_address(read_record(name)))
        except PoolError as error:
            raise web.HTTPError(HTTPStatus.NOT_FOUND, "%s", str(error)) from None
        pairs = parse_qsl(self.request.query, keep_blank_values=True)
        query = urlencode([pair for pair in pairs if pair[0] not in ("token", "_xsrf")])
        return f"{address}/{quote(path)}" + (f"?{query}" if query else "")

    def write_error(self, status_code: int, **details: Any) -> None:
        error = details.get("exc_info", (None, None))[1]
        is_ours = isinstance(error, web.HTTPError) and error.log_message == "%s"
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        self.finish(error.args[0] if is_ours else HTTPStatus(status_code).phrase)


def _unreachable() -> web.HTTPError:
    text = "Dask's dashboard does not answer. It runs in the notebook's kernel; try again."
    return web.HTTPError(HTTPStatus.BAD_GATEWAY, "%s", text)


class DashboardPage(_Relay):
    """Relays the dashboard's pages and files."""

    @web.authenticated
    @authorized
    async def get(self, name: str, path: str) -> None:
        url = f"http://{await self.target(name, path)}"
        # This client ignores proxy settings, which must not see the secret.
        with contextlib.closing(SimpleAsyncHTTPClient(force_instance=True)) as client:
            try:
                page = await client.fetch(
                    url, follow_redirects=False, raise_error=False, request_timeout=_SECONDS
                )
            except (OSError, HTTPClientError):
                raise _unreachable() from None
        self.set_status(page.code)
        for header in _PASSED_HEADERS:
            if header in page.headers:
                self.set_header(header, page.headers[header])
        self.finish(page.body or None)


class DashboardSocket(WebSocketMixin, websocket.WebSocketHandler, _Relay):
    """Relays the dashboard's WebSocket, in both directions."""

    _dask: websocket.WebSocketClientConnection | None = None

    @ws_authenticated
    @authorized
    async def get(self, name: str, path: str) -> None:
        self._url = f"ws://{await self.target(name, path)}"
        await super().get()

    def select_subprotocol(self, subprotocols: list[str]) -> str | None:
        self._subprotocols = subprotocols  # Bokeh's name, then the id of its session
        return subprotocols[0] if subprotocols else None

    async def open(self, *_: str) -> None:
        super().open()
        try:
            self._dask = await websocket.websocket_connect(
                self._url,
                connect_timeout=_SECONDS,
                subprotocols=self._subprotocols or None,
                max_message_size=_LARGEST_MESSAGE,
            )
        except (OSError, HTTPClientError):
            self.close()
        else:
            self._relaying = asyncio.create_task(self._to_browser(self._dask))

    async def _to_browser(self, dask: websocket.WebSocketClientConnection) -> None:
        with contextlib.suppress(websocket.WebSocketClosedError):
            while (message := await dask.read_message()) is not None:
                await self.write_message(message, binary=isinstance(message, bytes))
        dask.close()
        self.close()

    async def on_message(self, message: str | bytes) -> None:
        if self._dask is not None:
            with contextlib.suppress(websocket.WebSocketClosedError):
                await self._dask.write_message(message, binary=isinstance(message, bytes))

    def on_close(self) -> None:
        if self._dask is not None:
            self._dask.close()
