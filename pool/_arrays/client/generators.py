"""Noticing that several of Dask's tasks get copies of one random generator."""

import types
from typing import Any

from dask.typing import Key
from dask.utils import funcname
from distributed.diagnostics.plugin import SchedulerPlugin

from pool._arrays import dask_internals
from pool._client.output import say
from pool._common.errors import PoolWarning
from pool._serialization.fingerprints import fingerprint
from pool._serialization.recipes import is_generator

_REMEMBERED = 10_000


class SharedGenerators(SchedulerPlugin):
    """Looks at the arguments and the globals of each new task's function."""

    name = "pool-generators"

    def __init__(self) -> None:
        self._users: dict[bytes, Key] = {}  # by the generator's state
        self._reported: set[bytes] = set()

    def update_graph(self, scheduler: Any, *, tasks: list[Key], **_: Any) -> None:
        for key in tasks:
            function, values = dask_internals.call_of(scheduler.tasks[key])
            if (module := str(getattr(function, "__module__", ""))).startswith("dask."):
                continue
            if type(function) is types.FunctionType and module == "__main__":
                values += function.__globals__.values()  # those that came along
            for state in map(fingerprint, filter(is_generator, values)):
                if self._users.setdefault(state, key) != key and state not in self._reported:
                    self._reported.add(state)
                    say(
                        f"{PoolWarning.__name__}: Several Dask tasks of `{funcname(function)}` get "
                        "copies of one random generator, and so draw the same numbers. Use "
                        "`spmd.rng`, or give each its own with `rng.spawn(n)`.",
                        error=True,
                    )
        if len(self._users) > _REMEMBERED:
            self._users.clear()
