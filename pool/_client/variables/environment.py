"""Noticing changes in the notebook's folder, module path and environment."""

import contextlib
import os
import site
import sys
import sysconfig
from collections.abc import Mapping

from pool._client.workers import Workers
from pool._protocol.blocks import Block, ClientEnvironment
from pool._serialization.definitions import process_token

# Each worker's own values for these are deliberate.
_NOT_FOLLOWED = ("CUDA_VISIBLE_DEVICES", "MPLBACKEND")


class EnvironmentTracker:
    """Adds the notebook's surroundings to the requests of the workers that lack the latest."""

    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._first_env = dict(os.environ)
        self._changed_env: set[str] = set()
        self.known: dict[str, ClientEnvironment] = {}
        self._last: ClientEnvironment | None = None
        self._cwd = workers.head.record.cwd
        # Workers may run another installation, whose libraries must not be mixed with these.
        stdlib = sysconfig.get_path("stdlib")
        self._libraries = (
            stdlib,
            os.path.join(os.path.dirname(stdlib), "python"),
            *site.getsitepackages(),
        )

    def now(self) -> ClientEnvironment:
        env = dict(os.environ)
        if env != self._first_env:
            self._changed_env |= {name for name, _ in env.items() ^ self._first_env.items()}
        with contextlib.suppress(FileNotFoundError):  # if deleted, the workers stay where they are
            self._cwd = os.getcwd()
        return ClientEnvironment(
            cwd=self._cwd,
            path=[str(entry) for entry in sys.path if not str(entry).startswith(self._libraries)],
            env={name: env.get(name) for name in self._changed_env if name not in _NOT_FOLLOWED},
            peers=self._workers.peers(),
            notebook=self._workers.mailbox.peer,
            notebook_token=process_token(),
        )

    def attach(self, requests: Mapping[int, Block]) -> None:
        # A context lists every worker, so it is compared once, and after that by identity.
        if (context := self.now()) != self._last:
            self._last = context
            present = set(map(self._workers.identity, context.peers))
            for gone in set(self.known) - present:
                self.known.pop(gone, None)
        for rank, request in requests.items():
            if self.known.get(self._workers.identity(rank)) is not self._last:
                request.context = self._last

    def confirm(self, identity: str, request: Block) -> None:
        if request.context is not None:
            self.known[identity] = request.context
