"""Running one block on one worker."""

import asyncio
import inspect
import linecache
import marshal
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from IPython.core.interactiveshell import ExecutionResult, InteractiveShell
from IPython.display import display

from pool._common.ipython_internals import event_callbacks
from pool._protocol.work import (
    RESULT,
    Block,
    Cell,
    Done,
    Reached,
)
from pool._serialization import definitions
from pool._spmd.api import spmd
from pool._spmd.communicator import Communicator
from pool._spmd.current import current_rng, process, use_communicator
from pool._spmd.meter import COMPUTE, Meter
from pool._transport.mailbox import size_of
from pool._worker import gpu, state
from pool._worker.debug.profiling import profiled
from pool._worker.errors import describe_error
from pool._worker.forks import ending_forks
from pool._worker.inbox import WorkerTransport
from pool._worker.inputs import InputLoader
from pool._worker.notebook import Notebook
from pool._worker.output import WorkerOutput
from pool._worker.torch import ProcessGroup
from pool._worker.variables import VariableStore


class BlockRunner:
    """Takes in a block's variables, runs its code, and reports what it assigned."""

    def __init__(
        self,
        rank: int,
        shell: InteractiveShell,
        store: VariableStore,
        loader: InputLoader,
        notebook: Notebook,
        transport: WorkerTransport,
        output: WorkerOutput,
        gpu_order: str,
    ) -> None:
        self._rank = rank
        self._shell = shell
        self._store = store
        self._loader = loader
        self._notebook = notebook
        self._transport = transport
        self._output = output
        self._interrupts = output.interrupts
        self._torch = ProcessGroup(output.interrupts, gpu_order)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._before: dict[str, Any] | None = None
        self._inner_cells: list[ExecutionResult] = []
        self._is_resumable = False
        self._rng_at_start: Any = None  # of the user's last block, unless that has ended by itself
        process.on_restore = self._note_restore
        shell.events.register("post_run_cell", self._inner_cell_ended)

    def _inner_cell_ended(self, result: ExecutionResult) -> None:
        """Note the error of a cell inside the block.

        A magic such as %%capture runs a cell of its own, and keeps its error to itself.
        """
        if self._before is not None and result is not None and not result.success:
            self._inner_cells.append(result)

    def _note_restore(self) -> None:
        if not self._is_resumable:
            self._is_resumable = True
            self._notebook.answer(Reached(definitions.running_block, 0))

    def rewind(self) -> None:
        """If the last block will be run again, have it draw the same numbers."""
        if self._is_resumable and self._rng_at_start:
            current_rng().bit_generator.state = self._rng_at_start

    def run(self, block: Block, done: Done) -> None:
        context = self._notebook.context
        self._transport.begin(block, context)
        members = [context.peers[rank] for rank in block.ranks]
        comm = Communicator(block.id, block.ranks.index(self._rank), members, self._transport)
        definitions.running_block = block.id
        if block.is_users:
            self._is_resumable, self._rng_at_start = False, current_rng().bit_generator.state
        try:
            with (
                use_communicator(comm),
                self._torch.during(block, comm, context.peers, done),
                ending_forks(self._output),
            ):
                self._interrupts.run(block.id, partial(self._perform, block, done, comm.meter))
        except BaseException as error:
            is_effect = _follows_interrupt(error) or self._torch.may_have_broken(error)
            if is_effect and self._interrupts.abandoned(block.id):
                done.interrupted = True
            else:
                token = context.notebook_token
                done.failure = describe_error(error, "block", self._loader.doing, token)
                if block.is_users:
                    done.failure = state.worker.kept.keep(error, done.failure, comm.rank, members)
        if self._before is not None:
            self._store.record_changes(block.cell or Cell("", [], b""), self._before, done)
            definitions.name_cell_classes()
        self._before = None
        self._inner_cells.clear()
        if not comm.counts.is_empty:
            done.counts = comm.counts
        if block.is_users:
            done.trace, done.gpu = comm.meter.trace(), gpu.in_use()
            done.was_told_to_stop = self._interrupts.abandoned(block.id)
            self._rng_at_start = self._rng_at_start if done.was_told_to_stop else None
        self._transport.finish(done)

    def _perform(self, block: Block, done: Done, meter: Meter) -> None:
        gpu.begin_block()
        self._load_and_run(block, done, meter)
        # Not after an error: a kernel may be waiting for ranks that will never join it.
        if block.is_users:
            gpu.finish()

    def _load_and_run(self, block: Block, done: Done, meter: Meter) -> None:
        loader = self._loader
        # All are passed on first: a value that fails to load here must not hold up the others.
        payloads = [loader.collect(parcel, done) for parcel in block.inputs.parcels]
        meter.loaded = sum(map(size_of, payloads))
        if not block.fetch:
            loader.reload_edited()
        self._store.namespace["spmd"] = spmd
        unchanged = self._store.keep_changed(block.inputs.parcels, done)
        call = loader.load(block.inputs, payloads, done)
        self._store.note_pristine(block.inputs.parcels, unchanged, done)
        del payloads
        loader.doing = ""
        meter.turn_to(COMPUTE)
        if not block.fetch:
            self._before = self._store.variables()
        if block.cell is not None:
            self._with_cell_events(partial(profiled, partial(self._run_cell, block.cell)))
            return
        result = self._with_cell_events(partial(self.run_users_code, call))
        if block.fetch:
            loader.doing = "sending the value to the notebook"
            self._notebook.add_result(done, result)
        else:
            done.kept[RESULT] = self._store.keep((block.id, RESULT), result)

    def _with_cell_events(self, work: Callable[[], Any]) -> Any:
        """Run between IPython's cell events. matplotlib shows its figures on these events."""
        self._trigger("pre_execute")
        try:
            return work()
        finally:
            self._trigger("post_execute")

    def _trigger(self, event: str) -> None:
        # IPython's own `trigger` would print an interrupt and go on.
        for callback in event_callbacks(self._shell, event):
            callback()

    def _run_cell(self, cell: Cell) -> None:
        linecache.cache[cell.filename] = (0, None, cell.lines, cell.filename)
        body, last = marshal.loads(cell.code)
        for code in filter(None, (body, last)):
            awaits = bool(code.co_flags & inspect.CO_COROUTINE)
            value = self.run_users_code(partial(eval, code, self._store.namespace), awaits=awaits)
            while self._inner_cells:
                self._inner_cells.pop().raise_error()
            if code is last and value is not None:
                display(value)

    def run_users_code(self, work: Callable[[], Any], *, awaits: bool | None = None) -> Any:
        """Run the cell or the function. Tracebacks are cut at this function's name."""
        result = work()
        if inspect.iscoroutine(result) if awaits is None else awaits:
            return self._await(result)
        return result

    def _await(self, coroutine: Awaitable[Any]) -> Any:
        # One loop for all blocks, so that a connection made in one cell works in the next.
        if self._loop is None or self._loop.is_closed():
            self._loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self._loop)
        task = asyncio.ensure_future(coroutine, loop=self._loop)
        try:
            return self._loop.run_until_complete(task)
        finally:
            if task.cancel():
                self._loop.run_until_complete(asyncio.wait([task]))


def _follows_interrupt(error: BaseException | None) -> bool:
    for _ in range(100):  # a chain of exceptions can be made into a ring
        if error is None or isinstance(error, KeyboardInterrupt):
            break
        error = error.__context__
    return isinstance(error, KeyboardInterrupt)
