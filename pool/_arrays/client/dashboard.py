"""Dask's dashboard, on loopback and behind a secret path: other users share the machine."""

import os
import secrets
from typing import Any

import distributed
from distributed.http.routing import RoutingApplication
from distributed.http.utils import get_handlers
from tornado import httpserver, httputil, netutil, routing, web

from pool._transport.sockets import LOOPBACK


class Dashboard(routing.Router):
    """The dashboard's HTTP server."""

    def __init__(self, scheduler: distributed.Scheduler, routes: list[Any]) -> None:
        self._scheduler = scheduler
        self._secret = secrets.token_hex(16)
        self._pages = RoutingApplication(routes)
        self._nothing = web.Application(log_function=lambda _: None)
        self._has_plots = False
        sockets = netutil.bind_sockets(0, LOOPBACK)
        self.port = sockets[0].getsockname()[1]
        self._server = httpserver.HTTPServer(self)
        self._server.add_sockets(sockets)

    @property
    def address(self) -> str:
        """Where it answers on this host. As secret as the pool's keys."""
        return f"{LOOPBACK}:{self.port}/{self._secret}"

    @property
    def link(self) -> str:
        hub = os.environ.get("JUPYTERHUB_SERVICE_PREFIX")
        root = f"{hub.rstrip('/')}/proxy/{self.port}" if hub else f"http://{LOOPBACK}:{self.port}"
        return f"{root}/{self._secret}/status"

    def stop(self) -> None:
        self._server.stop()

    def find_handler(self, request: httputil.HTTPServerRequest, **kwargs: Any) -> Any:
        secret, _, path = request.path.removeprefix("/").partition("/")
        if not secrets.compare_digest(secret.encode(), self._secret.encode()):
            return self._nothing.find_handler(request)
        # Dask's pages link to each other by relative paths, so they work beneath any prefix.
        request.path = f"/{path}"
        request.uri = request.path + (f"?{request.query}" if request.query else "")
        if not self._has_plots:
            self._has_plots = True
            self._add_plots()
        return self._pages.find_handler(request, **kwargs)

    def _add_plots(self) -> None:
        """Add the plots at the first visit, since Bokeh is slower to import than Dask to start."""
        try:
            from distributed.dashboard.scheduler import connect
        except ImportError:
            advice = ["distributed.http.scheduler.missing_bokeh"]
            self._pages.add_application(web.Application(get_handlers(self._scheduler, advice, "/")))
        else:
            connect(self._pages, self._server, self._scheduler, prefix="/")
