"""From a command's arguments to recorded runs. Everything is checked before anything is written."""

import contextlib
import os
import re
import shutil
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from nbformat import NotebookNode
from nbformat.v4 import new_code_cell

from pool._batch import outputs
from pool._batch.notebooks import choose_kernel, read_notebook, write_notebook
from pool._batch.parameters import Pairs, as_source, combinations, inject
from pool._batch.renewal import job_of
from pool._batch.sizing import job_options
from pool._common.errors import ConfigError, PoolError, StartError
from pool._config import resolve, to_plain
from pool._config.profiles import working_folder
from pool._schedulers import Plan, plan
from pool._state.runs import Run, all_runs, choose_name, runs_folder

_KEEP_ENDED_SECONDS = 30 * 24 * 3600
_MOST_IN_BACKGROUND = 50  # each is a process while it waits for its turn


class RunRequest(NamedTuple):
    """The arguments of `pool run` or `pool submit`, named as their parser names them."""

    input: str
    output: str
    typed: Pairs
    raw: Pairs
    swept: Pairs
    profile: str | None
    flags: dict[str, Any]
    kernel: str | None
    overwrite: bool
    saves: Sequence[str] = ()  # each is names with commas between


def prepare(
    order: RunRequest, say: Callable[[str], None], *, submit: bool, write: bool = True
) -> list[Run]:
    """Check a request, and make a run for each combination of its parameters."""
    cwd = str(working_folder())
    resolve(order.profile, None, order.flags)
    notebook = read_notebook(Path(order.input).expanduser())
    source = Path(order.input).expanduser().resolve()
    kernel = choose_kernel(notebook, order.kernel)
    sets = combinations(notebook, order.typed, order.raw, order.swept)
    paths = outputs.name_outputs(order.output, sets, [name for name, _ in order.swept])
    outputs.check_outputs(source, paths, overwrite=order.overwrite)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = []
    if saves := [name.strip() for names in order.saves for name in names.split(",")]:
        _add_saving_cell(notebook, saves)

    name, runs = choose_name(source), list[Run]()
    plans: dict[str, Plan] = {}
    notes: dict[str, None] = {}
    for number, (values, path) in enumerate(zip(sets, paths, strict=True), 1):
        run = Run(
            name=f"{name}-{number}" if order.swept else name,
            input=str(source),
            output=str(path),
            cwd=cwd,
            kernel=kernel,
            parameters={key: as_source(value) for key, value in values.items()},
            profile=order.profile,
            flags=order.flags,
            sweep=name if order.swept else None,
            pid=os.getpid(),
            saves=saves,
        )
        if submit:
            options, own_notes = job_options(inject(notebook, values), order.profile, order.flags)
            planned = plans.get(repr(options)) or plan(options, once=True)
            plans[repr(options)] = planned
            notes |= dict.fromkeys([*own_notes, *planned.notes])
            run.options = to_plain(planned.options)
            # A wrapper's Python may exist only inside it, where the scheduler's commands do not.
            run.python = (
                options.python if options.python and not options.wrapper else sys.executable
            )
            scheduler, request = job_of(run)
            scheduler.script(request)  # refuses what it cannot honour
            if not scheduler.remote:  # nothing else keeps a sweep from swamping this machine
                if len(sets) > _MOST_IN_BACKGROUND:
                    raise ConfigError(
                        f"With no scheduler, a submitted sweep has at most {_MOST_IN_BACKGROUND} "
                        "runs. Use `pool run` for this one, or split it."
                    )
                run.after = [earlier.name for earlier in runs]
        runs.append(run)
    for note in notes:
        say(note)
    if write:
        outputs.make_folders(paths)
        try:
            _forget_old_runs()
            for run, values in zip(runs, sets, strict=True):
                run.create_folder()
                write_notebook(inject(notebook, values), run.notebook)
                run.save()
        except OSError as error:
            raise StartError(
                f"Cannot keep the run's files in {runs_folder()}: {error.strerror}. "
                "Set POOL_STATE_DIR to a folder that you can write and the compute nodes share."
            ) from None
    return runs


def _add_saving_cell(notebook: NotebookNode, names: list[str]) -> None:
    code = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "code")
    for name in names:
        if not name.isidentifier():
            raise ConfigError(f"--save takes variables' names, as in loss,model, not {name!r}.")
        if not re.search(rf"\b{name}\b", code):
            raise ConfigError(f"--save names `{name}`, which is nowhere in the notebook.")
    cell = new_code_cell(
        "# Added by --save\nfrom pool._batch.results import save as _save\n"
        f"_save(globals(), {names})",
        metadata={"tags": [], "papermill": {}},
    )
    if notebook.nbformat_minor < 5:
        del cell["id"]
    notebook.cells.append(cell)


def _forget_old_runs() -> None:
    for run in all_runs():
        with contextlib.suppress(OSError, PoolError):  # another command may be at it too
            is_old = time.time() - run.folder.stat().st_mtime > _KEEP_ENDED_SECONDS
            if is_old and run.ending() and not run.results.exists():
                shutil.rmtree(run.folder)
