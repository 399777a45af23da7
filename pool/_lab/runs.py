"""What the panel shows of batch runs, and does to them."""

import math
import threading
import time
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from pool._batch import states
from pool._common.errors import PoolError, SchedulerError
from pool._lab.logs import read_logs
from pool._state.runs import Run, RunProgress, all_runs, find_runs

_RECENTLY_ENDED = 20  # a sweep counts as one
# Runs' own files are read at every look. Schedulers are shared, so they are asked sparingly.
_ASKS_PER_LOOK = 2
_PATIENCE_SECONDS = 1.0
_SILENT_SECONDS = 5.0


class _Answer(NamedTuple):
    at: float = -math.inf
    progress: RunProgress = RunProgress("queued")
    trouble: str = ""  # why `progress` is an earlier answer's


class _Questions:
    """Asks schedulers on a thread, so that a silent one holds up nothing that is known already."""

    def __init__(self) -> None:
        self.answers: dict[str, _Answer] = {}
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._asked_at = 0.0

    def ask(self, living: list[Run]) -> None:
        """Ask about the runs whose turn it is, and wait a moment for the answers."""
        with self._lock:
            if self._thread and self._thread.is_alive():
                return
            self.answers = {run.name: self.answers.get(run.name, _Answer()) for run in living}
            now = self._asked_at = time.monotonic()
            due = [r for r in sorted(living, key=self._due_at) if self._due_at(r) <= now]
            thread = self._thread = threading.Thread(target=self._ask, args=[due], daemon=True)
            thread.start()
        thread.join(_PATIENCE_SECONDS)

    def _due_at(self, run: Run) -> float:
        return self.answers[run.name].at + states.seconds_between_questions(run)

    def _ask(self, due: list[Run]) -> None:
        for run in due[:_ASKS_PER_LOOK]:
            progress, trouble = self.answers[run.name].progress, ""
            try:
                progress = states.ask_about(run)
            except SchedulerError as error:
                trouble = str(error)
            except (PoolError, OSError) as error:
                progress = RunProgress("unknown", str(error))
            self.answers[run.name] = _Answer(time.monotonic(), progress, trouble)

    def trouble(self) -> str:
        """Why the answers may be out of date, if they may be."""
        seconds = time.monotonic() - self._asked_at
        if self._thread and self._thread.is_alive() and seconds > _SILENT_SECONDS:
            return f"The scheduler has not answered for {seconds:.0f} s."
        return next((answer.trouble for answer in self.answers.values() if answer.trouble), "")


_questions = _Questions()


def overview(root: Path) -> dict[str, Any]:
    """List the runs, newest first. `root` is the folder that JupyterLab can open notebooks from."""
    found = _progress(all_runs())
    writers = {run.output: run for run, progress in found if _has_saved(run, progress)}
    older = _ended_long_ago(found)
    shown = [
        _describe(run, progress, root, is_writer=writers.get(run.output) is run)
        for run, progress in reversed(found)
        if run.name not in older
    ]
    if notice := _questions.trouble():
        notice += "\nUntil it does, a job that has left the queue may still be shown as it was."
    return {"runs": shown, "older": len(older), "notice": notice}


def saving_to(path: Path) -> str | None:
    """The name of the run whose output that is, if it has not ended."""
    for run, progress in _progress(all_runs()):
        if Path(run.output) == path and not progress.has_ended:
            return run.name
    return None


def log(name: str) -> str:
    """Read the end of a run's logs, and then why it did not finish."""
    run = find_runs([name])[0]
    parts = [read_logs(run.logs())]
    if (ended := run.ending()) and ended.state != "finished":
        parts += [states.headline(run, ended), ended.error]
    return "\n".join(filter(None, parts))


def cancel(name: str) -> str:
    """Stop a run, or all the runs of a sweep."""
    states.cancel(find_runs([name]))
    return f"{name} was asked to stop."


def _has_saved(run: Run, progress: RunProgress) -> bool:
    return progress.state == "finished" or run.kernel_log.exists()


def _ended_long_ago(found: list[tuple[Run, RunProgress]]) -> set[str]:
    ends: dict[str, float] = defaultdict(float)
    for run, progress in found:
        group = run.sweep or run.name
        ends[group] = max(ends[group], run.ended_at() if progress.has_ended else math.inf)
    ended = sorted((group for group in ends if ends[group] < math.inf), key=ends.__getitem__)
    older = set(ended[:-_RECENTLY_ENDED])
    return {run.name for run, _ in found if (run.sweep or run.name) in older}


def _progress(runs: list[Run]) -> list[tuple[Run, RunProgress]]:
    own = {run.name: _own_word(run) for run in runs}
    _questions.ask([run for run in runs if not ((word := own[run.name]) and word.has_ended)])

    def latest(run: Run) -> RunProgress:
        told = _questions.answers.get(run.name, _Answer()).progress
        return told if told.has_ended else own[run.name] or told

    return [(run, latest(run)) for run in runs]


def _own_word(run: Run) -> RunProgress | None:
    try:
        return run.ending() or run.progress()
    except PoolError as error:
        return RunProgress("unknown", str(error))


def _describe(run: Run, progress: RunProgress, root: Path, *, is_writer: bool) -> dict[str, Any]:
    output = Path(run.cwd, run.output).resolve()
    can_open = is_writer and output.is_relative_to(root) and output.is_file()
    try:
        where = states.job_title(run)
    except PoolError:  # its scheduler's package is not installed here
        where = f"job {run.job_id}"
    return {
        "name": run.name,
        "sweep": run.sweep,
        "created": run.created,
        "state": progress.state,
        "detail": progress.detail.partition("\n")[0],
        "ended": progress.has_ended,
        "where": where,
        "parameters": run.label,
        "notebook": output.relative_to(root).as_posix() if can_open else None,
    }
