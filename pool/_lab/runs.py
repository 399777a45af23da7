"""What the panel shows of batch runs, and does to them."""

import math
import threading
import time
from pathlib import Path
from typing import Any

from pool._batch import states
from pool._common.errors import PoolError
from pool._lab.logs import read_logs
from pool._state.runs import Run, RunProgress, all_runs, find_runs

_RECENTLY_ENDED = 20
# Runs' own files are read at every look. Schedulers are shared, so they are asked sparingly.
_ASKS_PER_LOOK = 2

_asked: dict[str, tuple[float, RunProgress]] = {}
_lock = threading.Lock()


def overview(root: Path) -> dict[str, Any]:
    """List the runs, newest first. `root` is the folder that JupyterLab can open notebooks from."""
    with _lock:
        found = _progress(all_runs()[::-1])
    ended = [run.name for run, progress in found if progress.has_ended]
    older = set(ended[_RECENTLY_ENDED:])
    shown = [_describe(run, progress, root) for run, progress in found if run.name not in older]
    return {"runs": shown, "older": len(older)}


def log(name: str) -> str:
    """Read the end of a run's logs, or else its error."""
    run = find_runs([name])[0]
    text = read_logs({"[job] ": run.folder / "job.log", "": run.console})
    return text or (ended.error if (ended := run.ending()) else "")


def cancel(name: str) -> str:
    states.cancel(find_runs([name]))
    return f"{name} was asked to stop."


def _progress(runs: list[Run]) -> list[tuple[Run, RunProgress]]:
    own = {run.name: _own_word(run) for run in runs}
    living = [run for run in runs if not ((word := own[run.name]) and word.has_ended)]
    for name in _asked.keys() - {run.name for run in living}:
        del _asked[name]

    def due_at(run: Run) -> float:
        asked_at = _asked[run.name][0] if run.name in _asked else -math.inf
        return asked_at + states.seconds_between_questions(run)

    for run in sorted(living, key=due_at)[:_ASKS_PER_LOOK]:
        if time.monotonic() >= due_at(run):
            try:
                answer = states.progress_of(run)
            except PoolError as error:
                answer = RunProgress("unknown", str(error))
            _asked[run.name] = time.monotonic(), answer

    def latest(run: Run) -> RunProgress:
        told = _asked[run.name][1] if run.name in _asked else RunProgress("queued")
        return told if told.has_ended else own[run.name] or told

    return [(run, latest(run)) for run in runs]


def _own_word(run: Run) -> RunProgress | None:
    try:
        return run.ending() or run.progress()
    except PoolError as error:
        return RunProgress("unknown", str(error))


def _describe(run: Run, progress: RunProgress, root: Path) -> dict[str, Any]:
    output = Path(run.cwd, run.output).resolve()
    can_open = output.is_relative_to(root) and output.is_file()
    try:
        where = states.job_title(run)
    except PoolError:  # its scheduler's package is not installed here
        where = f"job {run.job_id}"
    return {
        "name": run.name,
        "created": run.created,
        "state": progress.state,
        "detail": progress.detail.partition("\n")[0],
        "ended": progress.has_ended,
        "where": where,
        "parameters": run.label,
        "notebook": output.relative_to(root).as_posix() if can_open else None,
    }
