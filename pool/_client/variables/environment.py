"""Noticing changes in the notebook's folder, module path and environment."""

import contextlib
import multiprocessing
import os
import pickle
import site
import sys
import sysconfig

from pool._client.debug import settings
from pool._client.variables.modules import local_modules
from pool._client.workers import Workers
from pool._common.python_internals import raw_environment
from pool._protocol.work import ClientEnvironment
from pool._serialization.definitions import process_token

# Each worker's own values for these are deliberate.
_NOT_FOLLOWED = ("CUDA_VISIBLE_DEVICES", "MPLBACKEND")


class EnvironmentTracker:
    """Describes the notebook's surroundings, anew only when they have changed."""

    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._first_env = dict(os.environ)
        self._changed_env: set[str] = set()
        self._last: tuple[object, ClientEnvironment, bytes] | None = None
        self._cwd = workers.head.record.cwd
        # Workers may run another installation, whose libraries must not be mixed with these.
        stdlib = sysconfig.get_path("stdlib")
        self._libraries = (
            stdlib,
            os.path.join(os.path.dirname(stdlib), "python"),
            *site.getsitepackages(),
        )

    def now(self) -> ClientEnvironment:
        return self._look()[1]

    def pickled(self) -> bytes:
        """What `now` gives. It is the same object for as long as nothing changes."""
        return self._look()[2]

    def _look(self) -> tuple[object, ClientEnvironment, bytes]:
        with contextlib.suppress(FileNotFoundError):  # if deleted, the workers stay where they are
            self._cwd = self._cwd if self._workers.head.record.is_mirror else os.getcwd()
        local_modules.look()
        modules = local_modules.files, local_modules.reloads
        peers, debugging = self._workers.peers(), settings.current()
        ends = self._workers.head.status.deadline
        signs = self._cwd, list(sys.path), raw_environment(), peers, modules, debugging, ends
        if (last := self._last) is None or last[0] != signs:
            context = self._describe()
            last = self._last = signs, context, pickle.dumps(context, 5)
        return last

    def _describe(self) -> ClientEnvironment:
        env = dict(os.environ)
        self._changed_env |= {name for name, _ in env.items() ^ self._first_env.items()}
        head = self._workers.head
        context = ClientEnvironment(
            cwd=self._cwd,
            path=[str(entry) for entry in sys.path if not str(entry).startswith(self._libraries)],
            env={name: env.get(name) for name in self._changed_env if name not in _NOT_FOLLOWED},
            peers=self._workers.peers(),
            notebook=self._workers.mailbox.peer,
            notebook_token=process_token(),
            modules=local_modules.files,
            reloads=local_modules.reloads,
            authkey=bytes(multiprocessing.current_process().authkey),
            is_far=head.is_far,
            is_kept=head.record.keep,
            debugging=settings.current(),
            ends=head.status.deadline,
            is_renewed=head.status.is_renewed,
        )
        # This computer's paths mean nothing there, and its variables may hold them.
        return context._replace(path=[""], env={}, modules={}) if head.record.is_mirror else context
