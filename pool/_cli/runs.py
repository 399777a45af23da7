"""`pool run` and `pool submit`."""

import argparse
import re
import shutil
from typing import Any

from pool._batch import states
from pool._cli.console import report
from pool._cli.jobs import describe, exit_code, wait_for
from pool._common.errors import SchedulerError
from pool._config import add_option_flags
from pool._config.table import OPTIONS
from pool._state.runs import Run


def add_commands(commands: Any) -> None:
    for verb, run, text in (
        ("run", _run, "run a notebook here, and save the result"),
        ("submit", _submit, "run a notebook as a job that outlives this terminal"),
    ):
        parser = commands.add_parser(verb, help=text, description=text, allow_abbrev=False)
        parser.set_defaults(run=run, typed=[], raw=[], swept=[])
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
        parser.add_argument("--overwrite", action="store_true", help="replace any file at OUT")
        if verb == "submit":
            parser.add_argument("--wait", action="store_true", help="then do as `pool wait` does")
            parser.add_argument("--dry-run", action="store_true", help="print the job script only")
        overrides = parser.add_argument_group("overriding the notebook's %pool open line")
        overrides.add_argument("--profile", metavar="NAME")
        add_option_flags(overrides)


def _prepare(arguments: argparse.Namespace, **how: bool) -> list[Run]:
    from pool._batch.preparing import RunRequest, prepare

    flags = {key: value for key, value in vars(arguments).items() if key in OPTIONS}
    given = vars(arguments) | {"flags": flags}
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
        scheduler, request = states.job_of(runs[0])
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
