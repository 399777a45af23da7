"""Executing a notebook with papermill, such that it is saved however it ends."""

# mypy: disable-error-code="import-untyped"

import asyncio
import contextlib
import os
import queue
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jupyter_core.utils import run_sync
from nbclient.exceptions import DeadKernelError
from nbformat import NotebookNode
from papermill.clientwrap import PapermillNotebookClient
from papermill.engines import NotebookExecutionManager
from papermill.exceptions import PapermillExecutionError
from papermill.execute import raise_for_execution_errors, remove_error_markers

from pool._batch.console import RunConsole, plain
from pool._batch.notebooks import read_notebook, write_notebook
from pool._batch.states import grace_of
from pool._client.launch import RUN_VARIABLE
from pool._common.logs import tail
from pool._state.runs import Run, RunProgress

_TICK_SECONDS = 0.2
_INTERRUPT_SECONDS = 5
_START_SECONDS = 300  # imports can be slow on a cluster's file system
_LONGEST_SOCKET_FOLDER = 80
_AWAIT_CLEANUP = "import pool._batch.cleanup; pool._batch.cleanup.await_cleanup()"


class _Stopped(Exception):
    """The run was asked to stop."""


class _Saver(NotebookExecutionManager):
    """Saves the notebook so that a kill leaves a whole file."""

    def save(self, **_: object) -> None:
        write_notebook(self.nb, self.output_path)
        self.last_save_time = self.now()


class _Client(PapermillNotebookClient):
    """Runs the cells, feeding the console and watching for a request to stop."""

    def __init__(
        self, saver: _Saver, run: Run, console: RunConsole, must_stop: Callable[[], bool]
    ) -> None:
        super().__init__(saver, kernel_name=run.kernel, startup_timeout=_START_SECONDS)
        self._run, self._console, self._must_stop = run, console, must_stop
        self._unsaved = False
        self.cell: NotebookNode | None = None
        self.place = "start-up"

    def process_message(self, message: dict[str, Any], *where: Any) -> Any:
        self._unsaved = True
        content = message["content"]
        if message["msg_type"] == "stream":
            self._console.printed(content["name"], content["text"])
        elif message["msg_type"] in ("execute_result", "display_data"):
            # A display that can be updated is a live view, whose content comes again for good.
            is_live = (content.get("transient") or {}).get("display_id")
            if not is_live and (text := content["data"].get("text/plain")):
                self._console.printed("display", f"{text}\n")
        return super().process_message(message, *where)

    def execute_cell(self, cell: NotebookNode, index: int) -> None:
        if cell.cell_type != "code" or not cell.source.strip():
            return
        code = [other for other in self.nb.cells if other.cell_type == "code" and other.source]
        self.cell, self.place = cell, f"cell {code.index(cell) + 1} of {len(code)}"
        if self._must_stop():
            raise _Stopped
        self._run.report(RunProgress("running", self.place))
        try:
            run_sync(self._execute_watched)(cell, index)
        finally:
            self._console.end_cell()

    async def _execute_watched(self, cell: NotebookNode, index: int) -> None:
        work = asyncio.ensure_future(self.async_execute_cell(cell, index))
        interrupted: float | None = None
        while not (await asyncio.wait([work], timeout=_TICK_SECONDS))[0]:
            self._console.read_workers()
            if interrupted is None and self._must_stop():
                interrupted = time.monotonic()
                self.nb_man.save()  # first, because a scheduler kills soon after it warns
                await self.km.interrupt_kernel()
            elif interrupted and time.monotonic() - interrupted > _INTERRUPT_SECONDS:
                await self.km.provisioner.kill()
            elif self._unsaved:
                saved = self.nb_man.last_save_time
                self.nb_man.autosave_cell()
                self._unsaved = self.nb_man.last_save_time == saved
        if interrupted and (grace := grace_of(self._run)):
            await self._await_cleanup(grace + _INTERRUPT_SECONDS)
        work.result()
        if interrupted:  # the cell caught the interrupt, so its results are not whole
            raise _Stopped

    async def _await_cleanup(self, seconds: float) -> None:
        """An interrupted cell ends before its workers' `finally` clauses do."""
        self.nb_man.save()
        request = self.kc.execute(_AWAIT_CLEANUP, silent=True)
        deadline = time.monotonic() + seconds
        while await self.km.is_alive() and time.monotonic() < deadline:
            self._console.read_workers()
            with contextlib.suppress(queue.Empty):
                reply = await self.kc.get_shell_msg(timeout=_TICK_SECONDS)
                if reply["parent_header"].get("msg_id") == request:
                    return

    def start_and_execute(self, log: Path) -> None:
        with tempfile.TemporaryDirectory(prefix="pool-") as private, log.open("ab") as file:
            self.km = self.create_kernel_manager()
            # Anyone on a shared node could read the kernel's output from a TCP port.
            if os.name == "posix" and len(os.fsencode(private)) < _LONGEST_SOCKET_FOLDER:
                self.km.transport, self.km.ip = "ipc", os.path.join(private, "kernel")
            env = os.environ | {RUN_VARIABLE: str(self._run.folder)}
            env.pop("JPY_SESSION_NAME", None)  # the notebook that submitted it is not this one
            self.execute(cwd=self._run.cwd, env=env, stdout=file, stderr=file)


def execute(run: Run, console: RunConsole, must_stop: Callable[[], bool]) -> RunProgress:
    """Run the notebook, and return how it ended.

    `cancelled` stands for any stop that `must_stop` asked for.
    """
    notebook = remove_error_markers(read_notebook(run.notebook))
    notebook.metadata.papermill.update(input_path=run.input, output_path=run.output)
    saver = _Saver(notebook, Path(run.output), progress_bar=False)
    client = _Client(saver, run, console, must_stop)
    saver.notebook_start()
    error = ""
    try:
        client.start_and_execute(run.kernel_log)
    except (_Stopped, RuntimeError, OSError) as problem:
        error = str(problem)
        if isinstance(problem, DeadKernelError):
            error = "The kernel died. It may have run out of memory, or crashed in compiled code."
        error = f"{error}\n{tail(run.kernel_log, 15)}".strip()
        notebook.metadata.papermill.exception = True
        if client.cell is not None:
            saver.cell_exception(client.cell)
    # Left alone, papermill would mark the cells of a run that never started as completed.
    if client.cell is not None or not notebook.metadata.papermill.exception:
        saver.notebook_complete()
    if not notebook.metadata.papermill.exception:
        return RunProgress("finished")
    try:
        raise_for_execution_errors(notebook, None)  # also adds a link to the failed cell
    except PapermillExecutionError as failure:
        error = error or _traceback(client.cell) or str(failure)
    saver.save()
    if must_stop():
        return RunProgress("cancelled", f"in {client.place}")
    # Without an error, it was sys.exit(0).
    return RunProgress("failed", f"in {client.place}", error) if error else RunProgress("finished")


def _traceback(cell: NotebookNode | None) -> str:
    errors = [output for output in cell.outputs if output.output_type == "error"] if cell else []
    texts = ("\n".join(error.traceback) or f"{error.ename}: {error.evalue}" for error in errors)
    return plain("\n".join(texts)).strip("-\n")
