"""Commands about runs: `pool run`, `submit`, `jobs`, `wait`, `cancel`, and `logs` of a run."""

import argparse
import json
import math
import os
import re
import shutil
import time
from collections.abc import Iterable, Sequence
from typing import Any

from pool._batch import states
from pool._batch.renewal import job_of
from pool._cli.console import report, show
from pool._common.errors import ConfigError, SchedulerError
from pool._common.logs import Follower
from pool._common.tables import Table
from pool._config import add_option_flags
from pool._config.table import OPTIONS
from pool._config.values import read_duration
from pool._state.runs import Run, RunProgress, all_runs, find_runs

_RECENT = 20
_NO_RUNS = "There are no runs. Start one with: pool submit IN.ipynb OUT.ipynb"
_TIMED_OUT = 124  # as the command `timeout` has it


def add_commands(commands: Any) -> None:
    for verb, run, text in (
        ("run", _run, "run a notebook here, and save the result"),
        ("submit", _submit, "run a notebook as a job that outlives this terminal"),
    ):
        parser = commands.add_parser(verb, help=text, description=text, allow_abbrev=False)
        parser.set_defaults(run=run, typed=[], raw=[], swept=[], saves=[])
        # Left alone, argparse takes -1e-3 and -1,0,1 for flags.
        parser._negative_number_matcher = re.compile(r"-\.?\d|-inf")
        parser.add_argument("input", metavar="IN.ipynb")
        parser.add_argument("output", metavar="OUT.ipynb", help="{NAME} stands for a parameter")
        for names, dest, value, about in (
            (["-p", "--parameter"], "typed", "VALUE", "set a variable of the `parameters` cell"),
            (["-r", "--raw"], "raw", "TEXT", "the same, always as text"),
            (["--sweep"], "swept", "A,B,C", "a run for each value; repeat it for a grid"),
        ):
            parser.add_argument(
                *names, dest=dest, nargs=2, action="append", metavar=("NAME", value), help=about
            )
        parser.add_argument("-k", "--kernel", help="instead of the notebook's own")
        parser.add_argument(
            "--save",
            dest="saves",
            action="append",
            metavar="A,B",
            help="keep these variables, for pool.results",
        )
        parser.add_argument("--overwrite", action="store_true", help="replace any file at OUT")
        if verb == "submit":
            parser.add_argument("--wait", action="store_true", help="then do as `pool wait` does")
            parser.add_argument("--dry-run", action="store_true", help="print the job script only")
        overrides = parser.add_argument_group("overriding the notebook's %pool open line")
        overrides.add_argument("--profile", metavar="NAME")
        add_option_flags(overrides)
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


def _prepare(arguments: argparse.Namespace, **how: bool) -> list[Run]:
    from pool._batch.preparing import RunRequest, prepare

    flags = {key: value for key, value in vars(arguments).items() if key in OPTIONS}
    given: dict[str, Any] = vars(arguments) | {"flags": flags}
    return prepare(RunRequest(*(given[name] for name in RunRequest._fields)), report, **how)


def _run(arguments: argparse.Namespace) -> int:
    from pool._batch.runner import Signals, carry_out

    runs = _prepare(arguments, submit=False)
    signals, outcomes = Signals(), []
    for run in runs:
        if run.sweep and signals.received is None:
            report(f"Running {run.name}: {run.label}")
        outcomes.append(carry_out(run, signals, lambda text: print(text, flush=True)))
        report(describe(run, outcomes[-1]))
    return exit_code(outcomes) if signals.received is None else 128 + signals.received


def _submit(arguments: argparse.Namespace) -> int:
    runs = _prepare(arguments, submit=True, write=not arguments.dry_run)
    if arguments.dry_run:
        scheduler, request = job_of(runs[0])
        print(scheduler.script(request))
        for run in runs:
            report(f"Would save {run.output}")
        return 0
    name = runs[0].sweep or runs[0].name
    told: set[str] = set()
    try:
        for run in runs:
            notices = states.submit(run)
            for notice in (line for line in notices if line not in told):
                report(notice)
            told.update(notices)
            report(f"Submitted {run.name} ({states.job_title(run)}), to be saved as {run.output}")
    except (SchedulerError, KeyboardInterrupt):
        left = [run for run in runs if run.job_id is None]
        for run in left:
            shutil.rmtree(run.folder, ignore_errors=True)
        if len(left) < len(runs):
            report(
                f"Only {len(runs) - len(left)} of {len(runs)} runs were submitted. "
                f"To take them back: pool cancel {name}"
            )
        raise
    print(name, flush=True)  # alone on stdout, for scripts
    if arguments.wait:
        return wait_for(runs)
    report(f"Next: pool logs -f {name}, pool wait {name} or pool cancel {name}")
    return 0


def describe(run: Run, progress: RunProgress) -> str:
    """Say how a run is doing, or how it ended."""
    if not progress.has_ended:
        return f"{run.name} is {progress.state}: {progress.detail}".removesuffix(": ")
    if progress.state == "finished":
        return f"{run.name} finished. Its notebook is {run.output}"
    lines = [states.headline(run, progress), progress.error]
    if run.console.exists() and os.path.exists(run.output):
        lines.append(f"Its notebook so far is {run.output}")
    return "\n".join(filter(None, lines))


def exit_code(outcomes: Iterable[RunProgress]) -> int:
    return 0 if all(outcome.state == "finished" for outcome in outcomes) else 1


def _jobs(arguments: argparse.Namespace) -> None:
    runs = find_runs(arguments.names) if arguments.names else all_runs()
    progresses = [states.progress_of(run) for run in runs]  # which may queue a run's next job
    found = list(zip(map(Run.latest, runs), progresses, strict=True))
    if arguments.json:
        print(json.dumps({"schema": 1, "runs": [_entry(*pair) for pair in found]}, indent=2))
        return
    ended = sorted((run for run, progress in found if progress.has_ended), key=Run.ended_at)
    hidden = set() if arguments.all or arguments.names else {run.name for run in ended[:-_RECENT]}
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
    facts = ("name", "sweep", "input", "output", "parameters", "job_id", "created", "renewals_left")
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
            if lines and any(run.renewals_left for run in runs):
                logs = _logs(runs) | logs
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
    logs: dict[str, Follower] = {}
    for run in runs:
        label = f"{run.name}: " if len(runs) > 1 else ""
        logs |= {label + own: Follower(path) for own, path in run.latest().logs().items()}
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
