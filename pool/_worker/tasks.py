"""Running a future's call or a loop's chunk on a worker. `pool._tasks` says what they do."""

import contextlib
import sys
import types
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from IPython.core.interactiveshell import InteractiveShell
from msgspec.structs import replace

from pool._protocol.work import CheckLoop, Done, Inputs, Parcel, RunTask
from pool._serialization import definitions
from pool._serialization.loans import Loan, lent, load_on_loan
from pool._serialization.pickling import Unpacker, unpack
from pool._worker import gpu, state
from pool._worker.errors import describe_error
from pool._worker.forks import ending_forks
from pool._worker.inputs import InputLoader
from pool._worker.notebook import Notebook
from pool._worker.output import WorkerOutput
from pool._worker.variables import Bindings, VariableStore


@dataclass
class _Share:
    """What a loop's tasks have in common, loaded once on each worker."""

    value: Any = None
    loans: list[Loan] = field(default_factory=list)
    # The notebook's variables that code from blocks reads, as they were when the work was sent.
    variables: Bindings = field(default_factory=dict)


class _Main(types.ModuleType):
    """Is `__main__` during a task, so that pickle finds the task's functions and classes."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        super().__init__("__main__")
        self.__blocks = namespace
        self.show({}, [])

    def show(self, scope: dict[str, Any], loans: list[Loan]) -> None:
        self.__scope, self.__loans = scope, loans

    def __getattr__(self, name: str) -> Any:
        classes = {cls.__name__: cls for cls, _ in self.__loans}
        for names in (self.__scope, classes, self.__blocks):
            if name in names and name != "__file__":
                return names[name]
        raise AttributeError(name)


class TaskRunner:
    """Runs tasks, and leaves the variables of blocks as they were."""

    def __init__(
        self,
        shell: InteractiveShell,
        store: VariableStore,
        loader: InputLoader,
        notebook: Notebook,
        output: WorkerOutput,
    ) -> None:
        self.shares: dict[int, _Share] = {}  # by loop
        self._loop = 0  # of the last task, until its changes are reported
        self._shell = shell
        self._store = store
        self._loader = loader
        self._notebook = notebook
        self._output = output
        self._main = _Main(store.namespace)

    def run(self, task: RunTask, done: Done) -> None:
        streams = sys.stdout, sys.stderr
        sys.stdout, sys.stderr = self._output.streams
        try:
            with ending_forks(self._output), gpu.on_own_device():
                self._output.interrupts.run(task.id, partial(self._perform, task, done))
        except BaseException as error:
            failure = describe_error(error, "task", self._loader.doing, self._notebook.home)
            done.failure = state.worker.kept.keep(error, failure)
        if [sys.stdout, sys.stderr] != self._output.streams:
            self._output.flush()
        sys.stdout, sys.stderr = streams

    def leave_loop(self, next_loop: int) -> None:
        """Report on the last loop now, so that its end does not have to wait for other work."""
        if (loop := self._loop) not in (0, next_loop):
            self._notebook.answer(Done(loop, changed=self._changed(self.shares.get(loop))))
        self._loop = next_loop

    def check(self, request: CheckLoop, done: Done) -> None:
        share = self.shares.pop(request.id, None)
        if self._loop == request.id:
            self._loop, done.changed = 0, self._changed(share)

    def _changed(self, share: _Share | None) -> list[str]:
        if share is None:
            return []
        with lent(share.loans):
            return list(share.value.changed())

    def _perform(self, task: RunTask, done: Done) -> None:
        loader, share = self._loader, self.shares.get(task.loop)
        if share is None:
            loader.reload_edited()
        inputs = next((own for ranks, own in task.inputs if definitions.worker_rank in ranks), None)
        if share is not None and task.has_loops_inputs:
            inputs = None
        with self._variables(inputs, share := share or _Share(), done):
            if task.share is not None and share.value is None:
                share.value, share.loans = self._load(task.share, done)
                self.shares[task.loop] = share
            present = [share.value.scope[name] for name, _ in task.call.present]
            work, loans = self._load(task.call, done, present)
            loader.doing = ""
            # The loop's methods come last: they are the ones whose globals are watched.
            with lent(loans := [*loans, *share.loans]):
                main = sys.modules["__main__"]
                try:
                    sys.modules["__main__"] = self._main
                    self._main.show((share.value or work).scope, loans)
                    result = work(done, share.value)
                    gpu.finish()
                finally:
                    sys.modules["__main__"] = main
                    self._main.show({}, [])
                    self._shell.events.trigger("post_execute")  # matplotlib shows its figures
                loader.doing = "sending the result to the notebook"
                self._notebook.add_result(done, result, of_task=True)

    def _load(
        self, parcel: Parcel, done: Done, present: Sequence[object] = ()
    ) -> tuple[Any, list[Loan]]:
        payload = self._loader.collect(parcel, done)
        self._loader.doing = "loading the function and what it uses"
        return load_on_loan(
            Unpacker(payload, present).load if present else partial(unpack, payload)
        )

    @contextlib.contextmanager
    def _variables(self, inputs: Inputs | None, share: _Share, done: Done) -> Iterator[None]:
        """Give code from blocks the notebook's variables, where this worker has other versions."""
        store = self._store
        if inputs is not None:
            payloads = {
                parcel.name: self._loader.collect(parcel, done) for parcel in inputs.parcels
            }
            inputs = replace(
                inputs,
                parcels=[parcel for parcel in inputs.parcels if not store.has(parcel)],
                composites=store.unbound(inputs.composites),
            )
            names = [*inputs.composites, *(parcel.name for parcel in inputs.parcels)]
            share.variables = dict.fromkeys(names)
        before = store.swap(share.variables)
        try:
            if inputs is not None:
                self._loader.load(
                    inputs, [payloads[parcel.name] for parcel in inputs.parcels], done
                )
            yield
        finally:
            with self._output.interrupts:
                share.variables = store.swap(before)
