"""Running one block on one worker."""

import asyncio
import contextlib
import importlib
import inspect
import linecache
import marshal
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from IPython.core.interactiveshell import ExecutionResult, InteractiveShell
from IPython.display import display

from pool._common.ipython_internals import event_callbacks
from pool._protocol.blocks import (
    NOTEBOOK,
    RESULT,
    Block,
    Cell,
    ClientEnvironment,
    Done,
    Parcel,
    inline,
)
from pool._serialization import definitions
from pool._serialization.pickling import pack
from pool._spmd.api import spmd
from pool._spmd.communicator import Communicator
from pool._spmd.current import use_communicator
from pool._spmd.meter import COMPUTE, Meter
from pool._transport.mailbox import Payload, size_of
from pool._worker import gpu, state
from pool._worker.environment import EnvironmentSync
from pool._worker.errors import describe_error
from pool._worker.forks import ending_forks
from pool._worker.inbox import WorkerTransport
from pool._worker.output import WorkerOutput
from pool._worker.torch import ProcessGroup
from pool._worker.variables import VariableStore


class BlockRunner:
    """Takes in a block's variables, runs its code, and reports what it assigned."""

    def __init__(
        self,
        rank: int,
        environment: EnvironmentSync,
        shell: InteractiveShell,
        transport: WorkerTransport,
        output: WorkerOutput,
        gpu_order: str,
    ) -> None:
        self.store = VariableStore(shell.user_ns)
        self._rank = rank
        self._shell = shell
        self._transport = transport
        self._output = output
        self._interrupts = output.interrupts
        self._torch = ProcessGroup(output.interrupts, gpu_order)
        self.environment = environment
        self._context: ClientEnvironment
        self._loop: asyncio.AbstractEventLoop | None = None
        self._doing = ""
        self._before: dict[str, Any] | None = None
        self._inner_cells: list[ExecutionResult] = []
        shell.events.register("post_run_cell", self._inner_cell_ended)

    def _inner_cell_ended(self, result: ExecutionResult) -> None:
        """Note the error of a cell inside the block.

        A magic such as %%capture runs a cell of its own, and keeps its error to itself.
        """
        if self._before is not None and result is not None and not result.success:
            self._inner_cells.append(result)

    def run(self, block: Block) -> Done:
        done = Done(block.id)
        peers = None
        if block.context is not None:
            notebook = block.context.notebook._replace(address=state.worker.settings.head_address)
            self._context = block.context._replace(notebook=notebook)
            peers = [notebook, *block.context.peers.values()]
            done.notes = self.environment.follow(block.context)
        self._transport.begin(block, peers)
        members = [self._context.peers[rank] for rank in block.ranks]
        comm = Communicator(block.id, block.ranks.index(self._rank), members, self._transport)
        done.counts = comm.counts
        definitions.running_block = block.id
        try:
            with (
                use_communicator(comm),
                self._torch.during(block, comm, self._context.peers, done),
                ending_forks(self._output),
            ):
                self._interrupts.run(block.id, partial(self._perform, block, done, comm.meter))
        except BaseException as error:
            is_effect = _follows_interrupt(error) or self._torch.may_have_broken(error)
            if is_effect and self._interrupts.abandoned(block.id):
                done.interrupted = True
            else:
                token = self._context.notebook_token
                done.failure = describe_error(error, "block", self._doing, token)
        if self._before is not None:
            self.store.record_changes(block.cell or Cell("", [], b""), self._before, done)
            definitions.name_cell_classes()
        self._before = None
        self._inner_cells.clear()
        self.environment.note_imports()
        if block.is_users:
            done.trace, done.gpu = comm.meter.trace(), gpu.in_use()
        self._transport.finish(done)
        return done

    def _perform(self, block: Block, done: Done, meter: Meter) -> None:
        gpu.begin_block()
        self._load_and_run(block, done, meter)
        # Not after an error: a kernel may be waiting for ranks that will never join it.
        if block.is_users:
            gpu.finish()

    def _load_and_run(self, block: Block, done: Done, meter: Meter) -> None:
        self._doing = "receiving variables"
        # All are passed on first: a value that fails to load here must not hold up the others.
        payloads = [self._collect(block, parcel) for parcel in block.parcels]
        meter.loaded = sum(map(size_of, payloads))
        if not block.fetch:
            self._doing = "reloading an edited module"
            self.environment.reload_edited()
        self._doing = "repeating an earlier cell's import"
        for statement in block.replays:
            with contextlib.suppress(ImportError):  # the cell may have tried several
                exec(statement, self.store.namespace)
        self._doing = "binding Composites"
        self.store.bind(block.composites)
        self.store.namespace["spmd"] = spmd
        call: Any = None
        for parcel, payload in zip(block.parcels, payloads, strict=True):
            if parcel.name == RESULT:
                self._doing = "loading the function and its arguments"
                call = self.store.load(parcel, payload)
                continue
            what = f"`{parcel.name}`" if parcel.name.isidentifier() else "classes"
            self._doing = f"loading the notebook's {what}"
            try:
                self.store.assign(parcel.name, self.store.load(parcel, payload))
                done.loaded.append(parcel.name)
            except Exception:
                self.store.drop(parcel.name)
                if not parcel.optional:
                    raise
        del payloads
        for module in block.imports:
            with contextlib.suppress(ImportError):  # only a guess; a real need fails by itself
                importlib.import_module(module)
        self._doing = ""
        meter.turn_to(COMPUTE)
        if not block.fetch:
            self._before = self.store.variables()
        if block.cell is not None:
            self._with_cell_events(partial(self._run_cell, block.cell))
            return
        result = self._with_cell_events(partial(self.run_users_code, call))
        if block.fetch:
            self._doing = "sending the value to the notebook"
            self._send_home(block, result, done)
        else:
            done.kept[RESULT] = self.store.keep((block.id, RESULT), result)

    def _collect(self, block: Block, parcel: Parcel) -> Payload:
        if parcel.content is not None:
            return [memoryview(buffer) for buffer in parcel.content]
        payload = self._transport.await_parcel(parcel.name)
        if parcel.forward:
            neighbours = [self._context.peers[rank] for rank in parcel.forward]
            with self._interrupts:
                label = (block.id, NOTEBOOK, parcel.name)
                self._transport.mailbox.send(neighbours, label, payload)
        return payload

    def _send_home(self, block: Block, value: object, done: Done) -> None:
        # Functions take their globals along: the notebook's are not the worker's.
        payload = pack(value, None, self._context.notebook_token)
        done.result = inline(payload)
        if done.result is None:
            with self._interrupts:
                label = (block.id, self._rank)
                self._transport.mailbox.send([self._context.notebook], label, payload)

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
            value = self.run_users_code(partial(eval, code, self.store.namespace), awaits=awaits)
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
