"""What a rule concludes, and the wording that rules share."""

import shlex
from dataclasses import dataclass, field

REOPEN = "close the pool and open it again"


@dataclass(frozen=True)
class Finding:
    cause: str
    summary: str
    fix: str  # code to paste stands between backquotes
    is_problem: bool = True  # otherwise a note: a difference that is often harmless
    # It may differ in details between hosts that fare alike.
    evidence: tuple[str, ...] = field(default=(), compare=False)


def problem(cause: str, summary: str, *evidence: str, fix: str) -> Finding:
    """Empty evidence is left out."""
    return Finding(cause, summary, fix, True, tuple(dict.fromkeys(filter(None, evidence))))


def note(cause: str, summary: str, *evidence: str, fix: str) -> Finding:
    return Finding(cause, summary, fix, False, tuple(dict.fromkeys(filter(None, evidence))))


def command(*words: str) -> str:
    """As code to paste. A Windows path's backslashes need no quotes."""
    quoted = (w if "\\" in w and " " not in w else shlex.quote(w) for w in words)
    return f"`{' '.join(quoted)}`"


def open_with(*words: str) -> str:
    """Not the whole `%pool open` line, whose `--env` may hold a token."""
    return f"add {command(*words)} to your %pool open line"
