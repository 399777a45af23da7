"""A kept pool that another release, or another Python, has opened: it can be read and closed.

The pool's own requests are pickles that name private modules, so its workers must get none of
ours. Composites are read over ipyparallel's channel instead, by a line of source text.
"""

import io
import pickle
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from pool._client import reports
from pool._client.blocks.runner import Runner
from pool._client.connection import HeadConnection
from pool._client.feature import Feature
from pool._client.output import say
from pool._client.session import Session
from pool._client.variables import manifest
from pool._client.variables.composite import Composite, DaskArrays
from pool._common.errors import ConfigError, PoolError, TransferError, WorkerLostError
from pool._common.ranks import name_ranks
from pool._protocol import format_1
from pool._protocol.control import Busy
from pool._state.release import own_release

if TYPE_CHECKING:
    import ipyparallel

# Evaluated on a worker, it gives the buffers of the pickle of the entry `slot`. Every release
# from 0.2 on must answer it, with a pickle that `_Unpickler` reads.
_EXPORT = "__import__('IPython').get_ipython().export_pool_entry(slot)"
# Likewise, for `pool._spmd.saved.save_step`.
_SAVE = "__import__('IPython').get_ipython().save_pool_step(*arguments)"
_ANSWER_SECONDS = 10
_LOOK_SECONDS = 0.1


class _Unpickler(pickle.Unpickler):
    """Loads what 0.1 pickled, whose modules had other names."""

    def __init__(self, buffers: list[Any], python: str) -> None:
        super().__init__(io.BytesIO(buffers[0]), buffers=map(bytearray, buffers[1:]))
        self._python = python

    def find_class(self, module: str, name: str) -> Any:
        if name == "_load_code" and self._python != own_release().python:
            raise TypeError(f"it holds a function or a class, which needs Python {self._python}")
        return format_1.find_global(module, name, super().find_class)


def _require_answer(engine: Any, rank: int, deed: str) -> str:
    """The worker's minor version of Python."""
    version = engine.apply_async(eval, "'%d.%d' % __import__('sys').version_info[:2]", {})
    if not version.wait(_ANSWER_SECONDS):
        raise WorkerLostError(
            f"Nothing was {deed}, because {name_ranks([rank])} is busy or does not answer. "
            "%pool stacks shows where it is. Try again when it is idle.",
            {rank: "it does not answer"},
        )
    return str(version.get())


class _Reader:
    """Stands behind the Composites, in place of the runner, its workers and its arrays."""

    def __init__(
        self,
        head: HeadConnection,
        client: Callable[[], "ipyparallel.Client"],
        refuse: Callable[..., Any],
    ) -> None:
        self.head = head
        self.workers = self.arrays = self
        self.store = self.from_composite = refuse
        self._client = client

    def holds(self, rank: int, identity: str) -> bool:
        return self.head.status.workers[rank].is_still(identity)

    def settle(self) -> None:
        """No block runs, so no answer can be late."""

    def free_with(self, *_: object) -> None:
        """Frees nothing, so that the pool's own release can still attach it."""

    def fetch(self, composite: Composite, ranks: list[int]) -> list[Any]:
        self.head.send(Busy())
        return [self._fetch(composite, rank) for rank in ranks]

    def _fetch(self, composite: Composite, rank: int) -> Any:
        engine = self._client()[rank]
        python = _require_answer(engine, rank, "read")
        export = format_1.EXPORT if self.head.record.format == 1 else _EXPORT
        slot = composite._entries[rank].slot
        answer = engine.apply_async(eval, f"list(map(bytes, {export}))", {"slot": slot})
        while not answer.wait(_LOOK_SECONDS):
            composite._require([rank], on_workers=True)
        try:
            return _Unpickler(answer.get(), python).load()
        except Exception as error:
            composite._require([rank], on_workers=True)
            raise TransferError(
                f"The value of `{composite._name}` on {name_ranks([rank])} cannot be read here "
                f"({error}). To use it, run pool.current().detach(), and attach the pool from "
                f"{self.head.record.opened_by}."
            ) from None


class ReadOnlySession(Session):
    """A session that reads and saves Composites, and refuses to run code.

    Its status, logs, stacks and job work as usual. It has no runner, so code is refused.
    """

    def start(self, features: Sequence[Feature], arrays: DaskArrays) -> None:
        self.head.start()

    @property
    def runner(self) -> Runner:
        self._refuse()

    def restore_composites(self) -> None:
        assert self.head.welcome is not None
        reader: Any = _Reader(self.head, self.ipyparallel_client, self._refuse)
        self.reader: object = reader
        names = manifest.bind(reader, self.head.welcome.manifest, self.namespace)
        say(self._explanation())
        if names:
            say(f"Composites are back, for reading: {manifest.list_names(names)}.")

    def _explanation(self) -> str:
        steps = ["%pool close", self.record.line]
        advice = "Read the Composites that you need with gather(), and then replace it:"
        if self.record.format > 1:
            steps, advice = ["%pool save FOLDER", *steps, "%pool restore FOLDER"], "To replace it:"
        opener = str(self.record.opened_by)
        opener = f"another build of {opener}" if opener == str(own_release()) else opener
        return (
            f"The pool {self.record.name} was opened by {opener}, and this is "
            f"{own_release()}, so it cannot run code from here. " + "\n    ".join([advice, *steps])
        )

    def save(self, path: str, values: object, arrays: object, facts: dict[str, Any]) -> str:
        """Have the workers write a checkpoint, by their own release. Returns its full path."""
        if self.record.format == 1:
            self._refuse()
        ((path, parts),) = self._save_step([0], "begin", path, "")
        try:
            written = self._save_step(range(self.size), "write", path, parts, values, arrays, facts)
        except PoolError:
            self._save_step([0], "abandon", path, parts)
            raise
        facts = facts | {"classes": sorted({name for names, _ in written for name in names})}
        self._save_step([0], "commit", path, parts, facts, any(code for _, code in written))
        return str(path)

    def _save_step(self, ranks: Sequence[int], *arguments: object) -> list[Any]:
        client, workers = self.ipyparallel_client(), self.head.status.workers
        if down := {rank: workers[rank].reason for rank in ranks if not workers[rank].is_ready}:
            raise reports.lost_error(down, workers)
        for rank in ranks:
            _require_answer(client[rank], rank, "saved")
        scope = {"arguments": arguments}
        answers = {rank: client[rank].apply_async(eval, _SAVE, scope) for rank in ranks}
        for rank, answer in answers.items():
            while not answer.wait(_LOOK_SECONDS):
                self.control.raise_if_ended()
                if not (worker := self.head.status.workers[rank]).is_ready:
                    raise reports.lost_error({rank: worker.reason}, self.head.status.workers)
        results = [answer.get() for answer in answers.values()]
        if error := next((error for error, _ in results if error), ""):
            raise PoolError(error)
        return [result for _, result in results]

    def _refuse(self, *_: object) -> NoReturn:
        self.control.raise_if_ended()
        raise ConfigError(f"Nothing was run. {self._explanation()}")

    def stuck(self) -> list[int]:
        return []

    def _have_all_answered(self) -> bool:
        return True

    def _prepare_workers(self) -> None:
        """Sends no files, and makes no check that could close the pool."""

    def tidy(self, _: object = None) -> None:
        """Leaves the workers' values, and the head's list of them, as they are."""
