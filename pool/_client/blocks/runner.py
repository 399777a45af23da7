"""Running cells and functions on a pool's workers."""

import contextlib
import marshal
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from pool._client import reports
from pool._client.blocks import errors
from pool._client.blocks.analysis import CellNames, analyse, compile_cell, to_python
from pool._client.blocks.crowding import explain_crowding
from pool._client.blocks.execution import BlockExecution, History
from pool._client.connection import HeadConnection
from pool._client.debug.prompts import Prompts
from pool._client.debug.records import RecordReceiver
from pool._client.output import BetweenBlocks, LiveLine, new_output
from pool._client.variables.cache import ABSENT, Namespace, VariableCache
from pool._client.variables.composite import Composite, DaskArrays, Entry
from pool._client.variables.environment import EnvironmentTracker
from pool._client.variables.reading import Reading, load_result
from pool._client.variables.results import BlockResults
from pool._client.variables.upload import Upload
from pool._client.waiting import await_job
from pool._client.workers import Workers
from pool._common.cell_names import name_cell
from pool._common.errors import PoolError, WorkerLostError, warn
from pool._common.frames import CELL_PREFIX
from pool._common.ranks import name_ranks
from pool._protocol.control import Abort
from pool._protocol.work import Block, Cell, inline
from pool._transport.mailbox import Payload

_UNLESS_RUN_AGAIN = contextlib.suppress(errors.RunAgain)
# A worker left behind by the last block gets this long before the next one gives up on it.
STRAGGLER_SECONDS = 3.0


def _same(value: object) -> object:
    return value


def _name_of(call: Callable[..., Any]) -> str:
    while isinstance(call, partial):
        call = call.func
    return f"{getattr(call, '__name__', type(call).__name__)}()"


def main_namespace() -> Namespace:
    return vars(sys.modules["__main__"])


class Runner:
    """Runs one block at a time, after calling `before_block`. Ranks here are the pool's."""

    def __init__(
        self,
        head: HeadConnection,
        before_block: Callable[[list[int]], None],
        stuck: Callable[[], list[int]],
        arrays: DaskArrays,
    ) -> None:
        self._folder = head.record.folder
        self._between_blocks = BetweenBlocks(self._folder)
        self.workers = Workers(head, self._between_blocks)
        self.prompts = Prompts(self.workers, self._between_blocks)
        self.records = RecordReceiver(self.workers)
        self.variable_cache = VariableCache(self)
        self._before_block = before_block
        self._stuck = stuck
        self.arrays = arrays
        self.history: History | None = None  # of the user's last block
        self._was_used = False
        self._head = head
        self.context = EnvironmentTracker(self.workers)
        self._warned_of: set[str] = set()
        self._last_block = 0
        self._last_stopped = 0
        self._lock = threading.RLock()
        self._unsettled: dict[int, BlockResults] = {}
        head.on_tick.append(self._between_blocks.flush)
        head.on_status.append(lambda: self._between_blocks.flush(at_once=head.is_closed))

    def turn(self) -> contextlib.AbstractContextManager[object]:
        """The lock that a block holds while it runs.

        It is the lock itself, since an interrupt could skip an `__exit__` that is written in
        Python.
        """
        self._head.refuse_if_inherited()
        self._was_used = True
        return self._lock

    @property
    def is_running(self) -> bool:
        return "unlocked" not in repr(self._lock)  # RLock.locked() comes with Python 3.14

    def was_used(self) -> bool:
        """Whether a block has run since the last call."""
        used, self._was_used = self._was_used, False
        return used or self.is_running

    def tidy(self) -> None:
        """Take in late answers, and free on the workers what the notebook has let go of."""
        acquired: list[bool] = []
        try:
            # One call in C, so that no interrupt comes between taking the lock and noting it.
            acquired.extend(map(self._lock.acquire, [False]))
            if acquired == [True]:
                self._settle()
                self.variable_cache.drop_stale()
                if self._head.is_closed:  # this may be the last call, so a later `del` must free
                    self.variable_cache.held.clear()
        finally:
            if acquired == [True]:
                self._lock.release()

    def settle(self) -> None:
        """Take in late answers, if any can have come."""
        if self._unsettled:
            self.tidy()

    def _settle(self) -> None:
        for block, results in list(self._unsettled.items()):
            results.take_answers()
            if results.is_complete:
                del self._unsettled[block]
                self.workers.awaited.pop(block, None)
            while results.warnings:
                warn(results.warnings.pop(0), "spmd")

    def run_cell(self, source: str, namespace: Namespace, ranks: list[int]) -> None:
        lines = source.splitlines(keepends=True)
        filename = name_cell(CELL_PREFIX + " {}>", lines)
        python = to_python(source)
        code = marshal.dumps(compile_cell(python, filename))
        names = analyse(python)
        assigns, defines = frozenset(names.assigns), frozenset(names.defines)
        cell = Cell(filename, lines, code, assigns, defines, "*" in names.imports)
        with self.turn():
            before = {name: namespace.get(name, ABSENT) for name in assigns}
            while True:
                upload = self._prepare(namespace, ranks)
                # Composites cost nothing to bind, and a cell that fails early then keeps them.
                rebound = {name for name in assigns if isinstance(namespace.get(name), Composite)}
                upload.add_names(names.needs, names.wants | rebound, names.mentions)
                with _UNLESS_RUN_AGAIN:
                    self._run(upload, ranks, names, namespace, cell=cell, name=filename.strip("<>"))
                    return
                self._undo_assignments(ranks, namespace, before)

    def _undo_assignments(self, ranks: list[int], namespace: Namespace, before: Namespace) -> None:
        """Before a cell is run again in the next job."""
        await_job(self._head, ranks)
        self._settle()
        for name, value in before.items():
            if value is ABSENT:
                namespace.pop(name, None)
            else:
                namespace[name] = value

    def run_hidden(
        self,
        source: str,
        variables: Namespace,
        needs: set[str],
        ranks: list[int],
        defines: Sequence[str] = (),
        namespace: Namespace | None = None,
    ) -> None:
        """Run a cell of the pool's own. What it `defines` counts as defined for `namespace`."""
        code = marshal.dumps(compile_cell(source, "<pool>"))
        cell = Cell("<pool>", [], code, defines=frozenset(defines))
        home = variables if namespace is None else namespace
        while True:
            with self.turn(), _UNLESS_RUN_AGAIN:
                upload = self._prepare(variables, ranks)
                upload.add_names(needs, set(), set())
                self._run(upload, ranks, CellNames(defines={*defines}), home, cell=cell)
                return

    def call(
        self, call: Callable[[], Any], ranks: list[int], *, is_users: bool = True
    ) -> Composite:
        name = _name_of(call) if is_users else ""
        while True:
            with self.turn(), _UNLESS_RUN_AGAIN:
                upload = self._prepare(main_namespace(), ranks)
                upload.add_call(call, "The function or one of its arguments", follow=is_users)
                _, results = self._run(upload, ranks, CellNames(), main_namespace(), name=name)
                return results.result()

    def gather(self, call: Callable[[], Any], ranks: list[int]) -> list[Any]:
        """Like `call`, but the results come back and are not kept."""
        payloads = None
        while payloads is None:
            with self.turn(), _UNLESS_RUN_AGAIN:
                upload = self._prepare(main_namespace(), ranks)
                upload.add_call(call, "The value", follow=False)
                payloads = self._run(upload, ranks, CellNames(), {}, fetch=True)[0].payloads
        return [load_result(payloads.pop(rank)) for rank in ranks]

    def fetch(self, composite: Composite, ranks: list[int]) -> list[Any]:
        """Read entries. Each worker answers as soon as the work that it runs is over."""
        self._head.refuse_if_inherited()
        self._was_used, began = True, time.monotonic()
        entries = {rank: composite._entries[rank] for rank in ranks}
        reading = Reading(self.workers, {rank: entry.slot for rank, entry in entries.items()})
        line = LiveLine()

        def check(awaited: list[int]) -> None:
            self._require_living(awaited)
            composite._require(awaited, on_workers=True)
            self.prompts.attend()
            if (waited := time.monotonic() - began) > STRAGGLER_SECONDS:
                self._refuse_stuck([rank for rank in self._stuck() if rank in awaited])
                clock = f"{waited:.0f} s; interrupt to stop waiting"
                line.show(f"Waiting for the work that is running on {name_ranks(awaited)}", clock)

        await_job(self._head, ())
        self._abort_stragglers(ranks)
        try:
            reading.run(self.context.pickled(), check)
        finally:
            line.erase()
        if reading.failures:
            raise errors.failure_error(reading.failures, ranks, {}, [])
        return [load_result(reading.payloads.pop(rank)) for rank in ranks]

    def store(self, value: object, rank: int) -> Entry:
        return self.call(partial(_same, value), [rank], is_users=False)._entries[rank]

    def _prepare(self, namespace: Namespace, ranks: list[int]) -> Upload:
        await_job(self._head, ranks)
        self._before_block(ranks)
        self.require_free(ranks)
        self.tidy()
        identities = {rank: self.workers.identity(rank) for rank in ranks}
        return Upload(self.variable_cache, namespace, identities)

    def require_free(self, ranks: Sequence[int]) -> None:
        workers = self.workers

        def is_decided() -> bool:
            return all(map(workers.is_free, ranks)) or any(workers.info(r).is_down for r in ranks)

        if self._head.status.ending or not all(map(workers.is_free, ranks)):
            await_job(self._head, ranks)
            self._abort_stragglers(ranks)
            self._head.wait_until(is_decided, STRAGGLER_SECONDS)
            self._require_living(ranks)
            self._refuse_stuck([rank for rank in ranks if not workers.is_free(rank)])

    def _abort_stragglers(self, ranks: Sequence[int]) -> None:
        """Interrupt again those that an earlier block left behind, in case they caught it."""
        workers = self.workers
        if workers.printer is workers.between_blocks and (
            stuck := [rank for rank in ranks if workers.identity(rank) in workers.busy]
        ):
            self._head.send(Abort(self._last_block, ranks=stuck))

    def _require_living(self, ranks: Sequence[int]) -> None:
        status, info = self._head.status, self.workers.info
        if status.ending:
            raise reports.ended_error(self._head)
        if reasons := {rank: info(rank).reason for rank in ranks if info(rank).is_down}:
            raise reports.lost_error(reasons, status.workers)

    def _refuse_stuck(self, stuck: list[int]) -> None:
        if stuck and self._head.is_lagging:
            raise PoolError("Nothing was run: the cluster does not answer. Try again when it does.")
        if stuck:
            reasons = dict.fromkeys(stuck, "it is still running an earlier block")
            note = errors.left_behind_note(stuck, mpi=self._head.record.options.get("mpi", False))
            raise WorkerLostError(f"Nothing was run. {note}", reasons)

    def _run(
        self,
        upload: Upload,
        ranks: list[int],
        names: CellNames,
        namespace: Namespace,
        *,
        cell: Cell | None = None,
        fetch: bool = False,
        name: str = "",
    ) -> tuple[BlockExecution, BlockResults]:
        """Send one block, wait for its end, and raise what went wrong.

        Only the user's own blocks have a `name`.
        """
        assert self._head.welcome is not None
        # The epoch keeps the ids of an owner that attaches above those of the last one.
        block = self._last_block = max(self._last_block, self._head.welcome.epoch << 32) + 1
        large = self._route(upload)
        kind = partial(Block, id=block, cell=cell, fetch=fetch, is_users=bool(name))
        requests = [
            (group, kind(ranks, inputs, last_stopped=self._last_stopped))
            for group, inputs in upload.inputs()
        ]
        output = new_output(self._folder, len(ranks))
        execution = BlockExecution(self.workers, self.prompts, block, ranks, output, name)
        if name:
            self.history = execution.history
            if "COMM_WORLD" in upload.mentions and len(ranks) > 1:
                self._warn_of_lone_ranks()
        results = BlockResults(self.variable_cache, execution, upload, names, namespace)
        # Noted first, so that however this call is cut short, `tidy` takes the answers in.
        self._unsettled[block] = results
        try:
            execution.run(requests, large, self.context.pickled())
        finally:
            if name and execution.has_begun and execution.was_cut_short:
                self._last_stopped = block
            elif any(done.left_group for done in list(execution.done.values())):
                self._last_stopped = block - 1
            large.clear()
            upload.parcels.clear()
            if execution.error is not None or not execution.has_begun:
                del self._unsettled[block]
            try:
                self._settle()
            finally:
                output.finish()
                self.records.catch_up()
        if name:
            self._warn_of_crowding(execution)
        errors.raise_any(execution, upload, self._head)
        return execution, results

    def _warn_of_lone_ranks(self) -> None:
        if not self._head.record.options.get("mpi"):
            warn(
                "This pool was opened without `--mpi`, so to mpi4py each worker is rank 0 of 1. "
                "Open it with `%pool open --mpi`, or use spmd.plus and the like.",
                "spmd",
            )

    def _warn_of_crowding(self, execution: BlockExecution) -> None:
        """Warn of workers that share a GPU needlessly, once for each text."""
        used = {rank: done.gpu for rank, done in list(execution.done.items())}
        if any(used.values()):
            order = self._head.record.options.get("gpu_order")
            for text in explain_crowding(used, self._head.status.workers, order):
                if text not in self._warned_of:
                    self._warned_of.add(text)
                    warn(text, "spmd")

    def _route(self, upload: Upload) -> list[tuple[list[int], str, Payload]]:
        """Put the small values in their parcels, and return those that go by mailbox.

        A large value goes to each other host once, where one worker shares it with the rest.
        """
        large = []
        for ranks, parcel, payload in upload.parcels:
            if (content := inline(payload)) is not None:
                parcel.content = list(content)
                continue
            peers, hosts = self.workers.peers(), defaultdict(list)
            for rank in ranks:
                near = self.workers.mailbox.shares_memory(peers[rank])
                hosts[rank if near else peers[rank].domain or rank].append(rank)
            parcel.forward = {first: rest for first, *rest in hosts.values() if rest}
            large.append(([first for first, *_ in hosts.values()], parcel.name, payload))
        return large
