"""What the rules share: making a finding, wording a fix, and quoting a trial."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

from pool._doctor.environment.facts import Trial
from pool._doctor.finding import Finding, Fix, Severity

# Windows' errors are matched by number, because their text is localised. Each has two: the one
# that a call returns, and the one that a program exits with.
SIDE_BY_SIDE = (14001, 0xC0150002)
MISSING_DLL = (126, 0xC0000135)
MISSING_ENTRY = (127, 0xC0000139)
BAD_IMAGE = (193, 216, 0xC000007B)


REOPEN = "close the pool and open it again"


def has_code(trial: Trial, codes: Sequence[int]) -> bool:
    """Whether a trial on Windows ended with one of these error numbers."""
    # A program's own small exit codes are not Windows' error numbers.
    status = trial.status if (trial.status or 0) > 255 else None
    return trial.windows and any(c in codes for c in (trial.winerror, status, trial.unmet.code))


def said(trial: Trial) -> list[str]:
    """Quote a trial's error or its last output, as evidence."""
    if trial.outcome == "raised":
        first = trial.message.partition("\n")[0]
        number = f" (Windows error {trial.winerror})" if trial.winerror else ""
        return [f"{trial.error}: {first}{number}", trial.place and f"at {trial.place}"]
    lines = [line.strip() for line in trial.output.splitlines() if line.strip()]
    printed = [f"it printed: {line[:300]}" for line in lines[-3:]]
    return [*printed, trial.place and f"at {trial.place}"]


def command(*words: str) -> str:
    """Write a command as code to paste. A Windows path's backslashes need no quotes."""
    quoted = (w if "\\" in w and " " not in w else shlex.quote(w) for w in words)
    return f"`{' '.join(quoted)}`"


def open_with(*words: str) -> str:
    """Advise adding flags. It does not show the whole line, whose `--env` may hold a token."""
    return f"add {command(*words)} to your %pool open line"


def problem(cause: str, summary: str, *evidence: str, fix: str) -> Finding:
    """Make a finding that makes the report's `ok` false. Empty evidence is left out."""
    kept = tuple(dict.fromkeys(filter(None, evidence)))
    return Finding(cause, summary, kept, Fix(fix), confirmed=None)


def note(cause: str, summary: str, *evidence: str, fix: str) -> Finding:
    """Make a finding about a difference that is often harmless."""
    return replace(problem(cause, summary, *evidence, fix=fix), severity=Severity.NOTE)
