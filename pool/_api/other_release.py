"""A kept pool that another release, or another Python, has opened: it can be read and closed.

The pool's own requests are pickles that name private modules, so its workers must get none of
ours. Composites are read over ipyparallel's channel instead, by a line of source text.
"""

import io
import pickle
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from pool._api.pool import Pool
from pool._client.connection import HeadConnection
from pool._client.output import say
from pool._client.variables import manifest
from pool._client.variables.composite import Composite
from pool._common.errors import ConfigError, TransferError, WorkerLostError
from pool._common.ranks import name_ranks
from pool._spmd.api import spmd
from pool._state.release import own_release

if TYPE_CHECKING:
    import ipyparallel

# Evaluated on a worker, these give the buffers of the pickle of the entry `slot`. Every release
# from 0.2 on must answer the first, with a pickle that `_Unpickler` reads.
_EXPORT = "__import__('IPython').get_ipython().export_pool_entry(slot)"
_EXPORT_OF_FORMAT_1 = (
    "(comm := __import__('pool._comm')._comm).pickling.pack("
    "comm.definitions.worker_slots[slot], None)"
)
_ANSWER_SECONDS = 10
_LOOK_SECONDS = 0.1


class _Unpickler(pickle.Unpickler):
    def __init__(self, buffers: list[Any], python: str) -> None:
        super().__init__(io.BytesIO(buffers[0]), buffers=map(bytearray, buffers[1:]))
        self._python = python

    def find_class(self, module: str, name: str) -> Any:
        if name == "_load_code" and self._python != own_release().python:
            raise TypeError(f"it holds a function or a class, which needs Python {self._python}")
        if (module, name) == ("pool._spmd", "_the_spmd"):
            return lambda: spmd
        return super().find_class(module.replace("pool._comm.", "pool._serialization."), name)


class _Reader:
    """Stands behind the Composites, in place of the runner and its workers."""

    awaited = ()

    def __init__(
        self,
        head: HeadConnection,
        client: Callable[[], "ipyparallel.Client"],
        refuse: Callable[..., Any],
    ) -> None:
        self.head = head
        self.workers = self
        self.store = self.as_dask_array = refuse
        self._client = client

    def holds(self, rank: int, identity: str) -> bool:
        facts = self.head.state["workers"].get(rank, {})
        return bool(facts.get("identity") == identity and facts["state"] != "lost")

    def free_with(self, *_: object) -> None:
        """Frees nothing, so that the pool's own release can still attach it."""

    def fetch(self, composite: Composite, ranks: list[int]) -> list[Any]:
        self.head.tell("busy")
        return [self._fetch(composite, rank) for rank in ranks]

    def _fetch(self, composite: Composite, rank: int) -> Any:
        engine = self._client()[rank]
        version = engine.apply_async(eval, "'%d.%d' % __import__('sys').version_info[:2]", {})
        if not version.wait(_ANSWER_SECONDS):
            raise WorkerLostError(
                f"Nothing was read, because {name_ranks([rank])} is busy or does not answer. "
                "%pool stacks shows where it is. Try again when it is idle.",
                {rank: "it does not answer"},
            )
        export = _EXPORT_OF_FORMAT_1 if self.head.record.format == 1 else _EXPORT
        slot = composite._entries[rank].slot
        answer = engine.apply_async(eval, f"list(map(bytes, {export}))", {"slot": slot})
        while not answer.wait(_LOOK_SECONDS):
            composite._require([rank], on_workers=True)
        try:
            return _Unpickler(answer.get(), version.get()).load()
        except Exception as error:
            composite._require([rank], on_workers=True)
            raise TransferError(
                f"The value of `{composite._name}` on {name_ranks([rank])} cannot be read here "
                f"({error}). To use it, run pool.current().detach(), and attach the pool from "
                f"{self.head.record.opened_by}."
            ) from None


class OtherReleasePool(Pool):
    """Its status, logs, stacks and job work as usual. What would run code is refused."""

    def _connect_workers(self) -> None:
        self._reader = _Reader(self._head, self._connect_client, self._refuse)

    def _await_start(self) -> None:
        self._await_open()
        self._has_started = True

    def _prepare_workers(self) -> None:
        """Sends no files, and makes no check that could close the pool."""

    def _restore(self) -> None:
        self.wait()
        assert self._head.greeting is not None
        saved = self._head.greeting["manifest"]
        names = manifest.bind(self._reader, saved, self._namespace)  # type: ignore[arg-type]
        say(self._explanation())
        if names:
            say(f"Composites are back, for reading: {manifest.list_names(names)}.")

    def _explanation(self) -> str:
        record = self._head.record
        return (
            f"The pool {record.name} was opened by {record.opened_by}, and this is "
            f"{own_release()}, so it cannot run code from here. Read the Composites that you need "
            f"with gather(), and then replace it:\n    %pool close\n    {record.line}"
        )

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        self._raise_if_ended()
        raise ConfigError(f"Nothing was run. {self._explanation()}")

    _choose = _worker_group = _tasks = _start_dask = repair = restart = timeline = _refuse
    client = property(_refuse)

    def _stuck(self) -> list[int]:
        return []

    def _tidy(self, _: object = None) -> None:
        """Leaves the workers' values, and the head's list of them, as they are."""
