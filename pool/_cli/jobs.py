"""Commands about runs: `pool jobs`, `wait`, `cancel`, and `logs` of a run."""

import argparse
import json
import math
import os
import time
from collections.abc import Iterable, Sequence
from typing import Any

from pool._batch import states
from pool._cli.console import report, show
from pool._common.errors import ConfigError
from pool._common.logs import Follower
from pool._common.tables import Table
from pool._config.values import read_duration
from pool._state.runs import Run, RunProgress, all_runs, find_runs

_RECENT = 20
_NO_RUNS = "There are no runs. Start one with: pool submit IN.ipynb OUT.ipynb"
_TIMED_OUT = 124  # as the command `timeout` has it


def add_commands(commands: Any) -> None:
    jobs = commands.add_parser("jobs", help="your runs, and how they are doing")
    jobs.add_argument("names", nargs="*", metavar="RUN", help="runs or sweeps")
    jobs.add_argument("--all", action="store_true", help=f"more than the last {_RECENT} that ended")
    jobs.add_argument("--json", action="store_true", help="print them as JSON")
    jobs.set_defaults(run=_jobs)
    wait = commands.add_parser("wait", help="wait for runs; exits 0 only if all of them finished")
    wait.add_argument("names", nargs="*", metavar="RUN", help="default: the latest run or sweep")
    wait.add_argument("--timeout", metavar="TIME", help=f"like 90m; then exit {_TIMED_OUT}")
    wait.set_defaults(run=_wait)
    cancel = commands.add_parser("cancel", help="stop runs, and keep what they have saved")
    cancel.add_argument("names", nargs="+", metavar="RUN", help="runs or sweeps")
    cancel.set_defaults(run=_cancel)


def describe(run: Run, progress: RunProgress) -> str:
    """Say how a run is doing, or how it ended."""
    if not progress.has_ended:
        return f"{run.name} is {progress.state}: {progress.detail}".removesuffix(": ")
    if progress.state == "finished":
        return f"{run.name} finished. Its notebook is {run.output}"
    verb = "was cancelled" if progress.state == "cancelled" else "failed"
    lines = [f"{run.name} {verb} {progress.detail.rstrip('.')}.", progress.error]
    if run.console.exists() and os.path.exists(run.output):
        lines.append(f"Its notebook so far is {run.output}")
    return "\n".join(filter(None, lines))


def exit_code(outcomes: Iterable[RunProgress]) -> int:
    return 0 if all(outcome.state == "finished" for outcome in outcomes) else 1


def _jobs(arguments: argparse.Namespace) -> None:
    runs = find_runs(arguments.names) if arguments.names else all_runs()
    found = [(run, states.progress_of(run)) for run in runs]
    if arguments.json:
        print(json.dumps({"schema": 1, "runs": [_entry(*pair) for pair in found]}, indent=2))
        return
    ended = [run.name for run, progress in found if progress.has_ended]
    hidden = set() if arguments.all or arguments.names else set(ended[:-_RECENT])
    rows = [
        [
            run.name,
            progress.state,
            states.job_title(run),
            time.strftime("%Y-%m-%d %H:%M", time.localtime(run.created)),
            run.label,
            progress.detail.partition("\n")[0],
        ]
        for run, progress in found
        if run.name not in hidden
    ]
    title = "" if rows else _NO_RUNS
    footer = f"`pool jobs --all` shows {len(hidden)} more." if hidden else ""
    print(Table(title, ["run", "state", "where", "since", "parameters", "detail"], rows, footer))


def _entry(run: Run, progress: RunProgress) -> dict[str, object]:
    facts = ("name", "sweep", "input", "output", "parameters", "job_id", "created")
    entry = {key: getattr(run, key) for key in facts}
    return entry | {key: getattr(progress, key) for key in ("state", "detail", "error")}


def _wait(arguments: argparse.Namespace) -> int:
    try:
        seconds = math.inf if arguments.timeout is None else read_duration(arguments.timeout)
    except ValueError as error:
        raise ConfigError(f"--timeout {arguments.timeout} {error}") from None
    names = arguments.names or [run.sweep or run.name for run in all_runs()[-1:]]
    if not names:
        raise ConfigError(_NO_RUNS)
    return wait_for(find_runs(names), seconds)


def wait_for(runs: Sequence[Run], seconds: float = math.inf, lines: int | None = None) -> int:
    """Wait for runs, and return the exit code.

    With `lines`, their consoles are shown too, from that many lines back.
    """
    deadline = time.monotonic() + seconds
    logs = _logs(runs) if lines else {}
    show((label, log.last_lines(lines or 0)) for label, log in logs.items())
    told: dict[str, RunProgress] = {}
    try:
        for latest in states.watch(runs):
            finish = all(progress.has_ended for progress in latest.values())
            show((label, log.lines(finish=finish)) for label, log in logs.items())
            for run in runs:
                if latest[run.name] != told.get(run.name):
                    told[run.name] = latest[run.name]
                    report(describe(run, latest[run.name]))
            if not finish and time.monotonic() > deadline:
                report("The wait has timed out. The runs go on.")
                return _TIMED_OUT
    except KeyboardInterrupt:
        report(f"\nThe runs go on. To stop them: pool cancel {runs[0].sweep or runs[0].name}")
        raise
    return exit_code(told.values())


def _logs(runs: Sequence[Run]) -> dict[str, Follower]:
    """Follow the runs' logs, by the label of their lines."""
    logs = {}
    for run in runs:
        label = f"{run.name}: " if len(runs) > 1 else ""
        logs[f"{label}[job] "] = Follower(run.folder / "job.log")
        logs[label] = Follower(run.console)
    return logs


def show_logs(runs: Sequence[Run], lines: int, *, follow: bool) -> int:
    if follow:
        return wait_for(runs, lines=lines)
    show((label, log.last_lines(lines)) for label, log in _logs(runs).items())
    for run in runs:
        report(describe(run, states.progress_of(run)))
    return 0


def _cancel(arguments: argparse.Namespace) -> int:
    runs = find_runs(arguments.names)
    states.cancel(runs)
    outcomes = [states.progress_of(run) for run in runs]
    for run, outcome in zip(runs, outcomes, strict=True):
        late = "" if outcome.has_ended else ". It has been asked to stop; see `pool jobs`."
        print(describe(run, outcome) + late)
    return 0 if all(outcome.has_ended for outcome in outcomes) else 1
