"""What a rule of any doctor concludes, and the fix that it offers."""

import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from pool._doctor.words import plain


@dataclass(frozen=True)
class Fix:
    """What to do. Adding text to either side extends the words, and keeps the lines."""

    words: str = ""  # code stands between backquotes
    lines: tuple[str, ...] = ()  # a cell that does it

    def __add__(self, after: str) -> "Fix":
        return replace(self, words=self.words + after)

    def __radd__(self, before: str) -> "Fix":
        return replace(self, words=before + self.words)

    @property
    def introduction(self) -> str:
        """The words, leading up to the cell if there is one."""
        return f"{self.words.removesuffix('.')}. Paste into a cell:" if self.lines else self.words

    def plain_lines(self) -> list[str]:
        """The words and then the cell, as `to_dict` gives them."""
        return [plain(self.introduction), *self.lines]


class Severity(Enum):
    """How much a finding matters, which chooses its colour."""

    PROBLEM = auto()
    NOTE = auto()  # often harmless
    NEUTRAL = auto()  # neither good nor bad, such as a GPU that nobody asked for
    GOOD = auto()


@dataclass(frozen=True)
class Finding:
    """One conclusion, with its evidence and its fix. Equal findings are reported once."""

    cause: str  # a stable name, which the manual lists
    summary: str
    evidence: tuple[str, ...] = field(compare=False)  # details differ among workers that fare alike
    fix: Fix = field(default_factory=Fix)
    hosts: tuple[str, ...] = ()
    confirmed: bool | None = True  # None where the doctor does not say how sure it is
    severity: Severity = Severity.PROBLEM
    subject: str = ""  # such as "GPU 1", in place of "Problem" or "Note"
    extent: str = ""  # such as "2 pairs on node1"

    @property
    def is_problem(self) -> bool:
        return self.severity is Severity.PROBLEM

    @property
    def confidence(self) -> str:
        return {True: "confirmed", False: "likely", None: ""}[self.confirmed]


def reopening(words: Sequence[str], how: str, harmless: Collection[str]) -> Fix:
    """Give the cell that closes the pool, and opens it again by the line of these `words`.

    Only the `harmless` variables show their values: any other may hold a token, and reports are
    saved with the notebook. `how` tells the change, for a line that is unknown or cannot be pasted.
    """
    shown, hidden = list(words), []
    for at in env_positions(words):
        if (name := words[at].partition("=")[0]) not in harmless:
            shown[at] = name
            hidden.append(f"`--env {name}`")
    line = " ".join(map(_quote, shown))
    if not line or not line.isprintable():
        return Fix(f"close the pool and open it again {how}".strip())
    text = "open the pool again, which clears its workers' variables"
    if hidden:
        text += f" ({hidden[0]} keeps the value that it has now)"
    return Fix(text, ("%pool close", line))


def env_positions(words: Sequence[str]) -> list[int]:
    """Find the values of `--env` among the words of a `%pool open` line."""
    return [at for at in range(1, len(words)) if words[at - 1] == "--env"]


def _quote(word: str) -> str:
    flag, equals, value = word.partition("=")
    return f"{flag}={shlex.quote(value)}" if equals and flag.startswith("--") else shlex.quote(word)
