"""Variables that a run has saved, and reading them back."""

import ast
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pool._arrays.worker.pieces import is_dask_array
from pool._batch import states
from pool._checkpoints.parts import read_part, write_part
from pool._checkpoints.values import CheckpointPacker
from pool._client.launch import RUN_VARIABLE
from pool._client.variables.composite import Composite
from pool._common.errors import PoolError, warn
from pool._serialization.pickling import unpack
from pool._state.runs import Run, find_runs, read_run


def save(namespace: dict[str, Any], names: Sequence[str]) -> None:
    """In a run's kernel: save all of those variables that can be saved, and name the rest."""
    if RUN_VARIABLE not in os.environ:  # the saved notebook, run again by hand
        return
    run, problems = read_run(Path(os.environ[RUN_VARIABLE])), []
    run.results.mkdir(exist_ok=True)
    for name in names:
        try:
            if name not in namespace:
                raise NameError("the notebook has no such variable")
            value: Any = namespace[name]
            value = value.gather() if type(value) is Composite else value
            value = value.compute() if is_dask_array(value) else value
            write_part(draft := run.results / ".draft", CheckpointPacker({}, run.name).pack(value))
            draft.replace(run.results / name)
        except Exception as error:
            problems.append(f"`{name}` was not saved: {error}")
    if problems:
        raise PoolError("\n".join(problems))


def _row(run: Run) -> dict[str, Any]:
    row = {name: _parameter(source) for name, source in run.parameters.items()}
    for name in run.saves:
        if (path := run.results / name).exists():
            row[name] = unpack(read_part(path))
    return row


def _parameter(source: str) -> Any:
    try:
        return ast.literal_eval(source)
    except ValueError:  # infinity or NaN, which `as_source` writes as a call
        return eval(source, {})


def results(run: str) -> list[dict[str, Any]]:
    """A dict for that run, or for each run of that sweep: its parameters and what `--save` named.

    A run that has not finished has its parameters alone, and a warning names it.
    """
    runs = find_runs([run])
    unfinished = [
        f"{own.name} ({state})"
        for own in runs
        if (state := states.progress_of(own).state) != "finished"
    ]
    if unfinished:
        warn(f"Not finished: {', '.join(unfinished)}. `pool jobs {run}` says more.", "pool")
    return [_row(own) for own in runs]
