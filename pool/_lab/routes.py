"""The panel's routes. They are private to the bundle that ships with them."""

import asyncio
import json
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any

from jupyter_server.auth.decorator import authorized
from jupyter_server.base.handlers import APIHandler
from jupyter_server.utils import url_path_join
from tornado import web

from pool._common.errors import ConfigError, PoolError
from pool._lab import RESOURCE, pools, runs, steering
from pool._lab.dashboard import DashboardPage, DashboardSocket
from pool._lab.words import for_panel
from pool._state.pools import read_record

# Not the server's own threads: a slow scheduler must not hold up the saving of a notebook.
_threads = ThreadPoolExecutor(16, "jupyter-pool")


class _Route(APIHandler):
    """The base of the panel's routes."""

    auth_resource = RESOURCE

    @property
    def root(self) -> Path:
        return Path(self.settings["server_root_dir"]).expanduser().resolve()

    async def answer(self, work: Callable[[], object]) -> None:
        try:
            content = await asyncio.wrap_future(_threads.submit(work))
        except PoolError as error:
            is_wrong = isinstance(error, ConfigError)
            self.set_status(HTTPStatus.BAD_REQUEST if is_wrong else HTTPStatus.CONFLICT)
            content = {"message": for_panel(str(error))}
        self.set_header("Cache-Control", "no-store")
        self.finish(json.dumps(content))


class _Listings(_Route):
    """Serves the lists that the panel shows."""

    @web.authenticated
    @authorized
    async def get(self, subject: str) -> None:
        work: Callable[[], object]
        match subject:
            case "status":
                path = self.get_query_argument("notebook", "")
                notebook = (self.root / path).resolve() if path else None
                work = partial(pools.of_kernel, self.get_query_argument("kernel"), notebook)
            case "saving":
                path = self.get_query_argument("notebook")
                work = partial(runs.saving_to, (self.root / path).resolve())
            case "pools":
                work = partial(pools.overview, self.get_query_argument("expanded", "").split(","))
            case "runs":
                work = partial(runs.overview, self.root)
            case _:
                work = partial(self._profiles, self.get_query_argument("folder", ""))
        await self.answer(work)

    def _profiles(self, folder: str) -> object:
        path = Path(os.path.normpath(self.root / folder))
        if not path.is_relative_to(self.root):
            raise ConfigError(f"{folder} is outside the folder that this server shows.")
        return steering.profiles(path)


class _PoolQuestions(_Route):
    """Answers questions about one pool."""

    @web.authenticated
    @authorized
    async def get(self, name: str, subject: str) -> None:
        rank = self.get_query_argument("rank", None)
        questions: dict[str, Callable[[Any], object]] = {
            "log": partial(steering.log, rank=rank),
            "stacks": partial(steering.stacks, rank=rank),
            "priorities": steering.priorities,
            "doctor": steering.doctor,
        }
        await self.answer(lambda: questions[subject](read_record(name)))


class _PoolActions(_Route):
    """Acts on one pool."""

    @web.authenticated
    @authorized
    async def post(self, name: str, verb: str) -> None:
        actions: dict[str, Callable[[Any], object]] = {
            "close": steering.close,
            "repair": steering.repair,
            "restart": steering.restart,
            "hold": partial(steering.hold, held=True),
            "release": partial(steering.hold, held=False),
            "priority": lambda record: steering.set_priority(record, level),
        }
        level = self.get_query_argument("level") if verb == "priority" else ""
        await self.answer(lambda: actions[verb](read_record(name)))


class _RunLog(_Route):
    """Serves the end of a run's log."""

    @web.authenticated
    @authorized
    async def get(self, name: str) -> None:
        await self.answer(partial(runs.log, name))


class _RunCancel(_Route):
    """Cancels a run."""

    @web.authenticated
    @authorized
    async def post(self, name: str) -> None:
        await self.answer(partial(runs.cancel, name))


ROUTES = [
    ("(status|saving|pools|runs|profiles)", _Listings),
    ("pools/([^/]+)/(log|stacks|priorities|doctor)", _PoolQuestions),
    ("pools/([^/]+)/(close|repair|restart|hold|release|priority)", _PoolActions),
    ("runs/([^/]+)/log", _RunLog),
    ("runs/([^/]+)/cancel", _RunCancel),
    ("dashboard/([^/]+)/(.+/ws|eventstream)", DashboardSocket),
    ("dashboard/([^/]+)/(.*)", DashboardPage),
]


def add_routes(application: web.Application) -> None:
    prefix = url_path_join(application.settings["base_url"], RESOURCE)
    application.add_handlers(".*$", [(f"{prefix}/{path}", route) for path, route in ROUTES])
