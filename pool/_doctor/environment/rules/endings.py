"""How a trial ended, when the loader is not to blame: it hung, crashed, raised or exited."""

import errno
import re

from pool._doctor.environment.collect.packages import CORE
from pool._doctor.environment.facts import Target, Trial
from pool._doctor.environment.rules.common import (
    BAD_IMAGE,
    command,
    has_code,
    note,
    open_with,
    problem,
    said,
)
from pool._doctor.finding import Finding
from pool._gpu.runner import TIMEOUT_VARIABLE

# Not `signal.Signals`: the notebook may run on another system than the worker.
_SIGNALS = {4: "SIGILL", 6: "SIGABRT", 8: "SIGFPE", 9: "SIGKILL", 11: "SIGSEGV", 15: "SIGTERM"}
_ILLEGAL_INSTRUCTION = (-4, 0xC000001D)


def explain(target: Target, trial: Trial, notebook: Trial | None) -> Finding:
    """Make the finding for the way that a trial ended."""
    told, is_program = said(trial), target.kind == "program"
    last = trial.output.rpartition("\n")[2].strip()
    if trial.outcome == "untried":
        fix = "look for a low limit with `%pool doctor env`"
        return problem("untried", "no process could be started to try it", trial.message, fix=fix)
    if trial.error == "EOFError" or (trial.outcome != "crashed" and re.search(r"[?:\]>]$", last)):
        return problem(
            "prompts",
            "it seems to ask a question, and a worker has nobody to answer",
            last and f"it printed: {last[-300:]}",
            trial.place and f"at {trial.place}",
            fix="answer it once in a terminal on that host, or give the answer with `--env`",
        )
    if trial.outcome == "hung":
        return problem(
            "hangs",
            f"it had not finished after {trial.seconds:g} s, and was ended",
            *told,
            trial.loading and f"the last compiled file that it opened is {trial.loading}",
            fix="it may be waiting for a licence server, the internet or a slow disk; to wait "
            f"longer, `%env {TIMEOUT_VARIABLE}=300`",
        )
    is_foreign = re.search("wrong ELF class|invalid ELF header|file too short", trial.message)
    if is_foreign or trial.errno == errno.ENOEXEC or has_code(trial, BAD_IMAGE):
        return problem(
            "wrong-format",
            "the file, or one that it needs, is damaged or was built for another kind of machine",
            *told,
            fix="build or install it again from that host; a script must begin with #!",
        )
    if trial.outcome == "crashed":
        return _crash(trial)
    if trial.missing_module:
        return _missing_module(target, trial, notebook)
    if is_program and trial.errno == errno.ENOENT:
        return _missing_program(target, trial, notebook)
    if is_program and trial.errno == errno.EACCES:
        fix = f"run {command('chmod', '+x', trial.file)}, or move it off a disk mounted noexec"
        return problem("not-executable", "the file may not be run", *told, fix=fix)
    if trial.outcome == "raised":
        fix = "correct that error" + (
            ", which the notebook does not meet" if _works(notebook) else ""
        )
        return problem("raises", f"it raises {trial.error}", *told, fix=fix)
    ending = f"it exits with status {trial.status}"
    # Not every program knows --version, and one that can complain has started.
    is_usual = notebook is None or (notebook.outcome, notebook.status) == ("exited", trial.status)
    if is_program and not target.arguments and is_usual and trial.status not in (126, 127):
        again = command("%pool", "doctor", "env", f"{target.name} ARGUMENTS")
        fix = f"none is needed if it has no such flag; to give it your own, {again}"
        return note("starts", f"given --version, {ending}", *told, fix=fix)
    return problem(
        "exits",
        ending,
        *told,
        fix="correct what it reports; a terminal on that host shows all of it",
    )


def _works(trial: Trial | None) -> bool:
    return trial is not None and trial.outcome == "works"


def _crash(trial: Trial) -> Finding:
    status = trial.status or 0
    how = _SIGNALS.get(-status, f"signal {-status}") if status < 0 else f"0x{status:08X}"
    evidence = [
        *said(trial),
        trial.loading and f"the last compiled file that it opened is {trial.loading}",
    ]
    if status in _ILLEGAL_INSTRUCTION:
        return problem(
            "cpu-too-old",
            f"it crashes with {how}: it uses an instruction that the host's CPU lacks",
            *evidence,
            fix="build it without -march=native, or on the oldest host, or change `--queue`",
        )
    fix = "install or build it again from that host"
    if status == -9:
        fix = "it may have run out of memory: raise `--memory-per-worker`"
    return problem("crashes", f"it crashes with {how}", *evidence, fix=fix)


def _missing_module(target: Target, trial: Trial, notebook: Trial | None) -> Finding:
    top = trial.missing_module.partition(".")[0]
    known = {module: name for name, module in CORE.items()}.get(top)
    package = (notebook.requirements if notebook else {}).get(trial.missing_module, known)
    is_itself = f"{target.name}.".startswith(f"{trial.missing_module}.")
    there = notebook.file if notebook and _works(notebook) else ""
    if "." in trial.missing_module and not there:
        return _missing_part(trial, is_itself)
    if is_itself and there and "-packages" not in there:
        source = re.sub(r"[/\\]__init__\.py$", "", there)
        fix = f"keep it in a folder that the hosts share, or {open_with('--files', source)}"
    else:
        # A module's name need not be its package's, and a guess could install a stranger's code.
        install = command(trial.python, "-m", "pip", "install", package or "PACKAGE")
        doubt = "" if there or package else "check the spelling, or "
        fix = f"{doubt}install it on that host: {install}"
    summary = f"there is no module {trial.missing_module}"
    if not is_itself:
        summary = f"it imports {trial.missing_module}, which is not installed"
    elif not (there or package) and "." not in target.name:
        summary = f"there is no module or program {target.name}"
    return problem(
        "missing-module",
        summary,
        trial.place and f"at {trial.place}",
        f"the notebook's is {there}" if there and is_itself else "",
        fix=fix,
    )


def _missing_part(trial: Trial, is_itself: bool) -> Finding:
    """Explain a missing part of a package.

    The package itself did load, so installing it again would change nothing.
    """
    parent, _, part = trial.missing_module.rpartition(".")
    cure = f"install the version of {parent} that has it, or the package that adds it"
    check = "check the spelling, and name a module rather than a function or class; otherwise "
    return problem(
        "missing-module",
        f"{parent} is installed, but has no module {part}",
        trial.place and f"at {trial.place}",
        fix=check + cure if is_itself else cure,
    )


def _missing_program(target: Target, trial: Trial, notebook: Trial | None) -> Finding:
    if trial.file:
        return problem(
            "missing-interpreter",
            "the file is there, but the loader that it was linked for is not",
            f"it is {trial.file}",
            fix="it was built for another system: build or install it again from that host",
        )
    there = notebook.file if notebook else ""
    modules = {name: module for name, module in CORE.items() if name != module}
    fix = "install it there, give its full path, or load it with `--setup 'module load NAME'`"
    if not there and re.fullmatch(r"\w+(-\w+)+", target.name):
        module = modules.get(target.name, target.name.replace("-", "_"))
        fix += f"; for a Python package, give the name that you import, such as `{module}`"
    return problem(
        "missing-program",
        f"there is no program {target.name}",
        there and f"the notebook's is {there}",
        fix=fix,
    )
