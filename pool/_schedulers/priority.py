"""One vocabulary of priorities over each scheduler's own numbers."""

from dataclasses import dataclass
from typing import NamedTuple

from pool._common.errors import ConfigError
from pool._config.values import LEVELS


@dataclass(frozen=True)
class Scale:
    """A scheduler's own numbers, which may run in either direction."""

    unit: str  # what the scheduler calls the number
    levels: tuple[int, int, int, int, int]  # the numbers of LEVELS, lowest priority first
    numbers: range  # all that the scheduler knows, whoever asks

    def number(self, level: str | int) -> int:
        number = self.levels[LEVELS.index(level)] if isinstance(level, str) else level
        if number not in self.numbers:
            raise ConfigError(
                f"The priority {number} is out of range. Use one of {', '.join(LEVELS)}, "
                f"or {self.span(self.numbers)}."
            )
        return number

    def level(self, number: int) -> str | int:
        """Give a number's name if it has one, or else the number."""
        return LEVELS[self.levels.index(number)] if number in self.levels else number

    def describe(self, number: int) -> str:
        own = f"{self.unit} {number}"
        return f"{self.level(number)} ({own})" if number in self.levels else own

    def span(self, numbers: range) -> str:
        return f"{self.unit} values from {numbers[0]} to {numbers[-1]}"


class Reading(NamedTuple):
    """A job's priority as the scheduler has it now."""

    number: int
    allowed: range  # what this user may change it to in the job's present state; may be empty
    limit: str = ""  # a sentence on why no more is allowed: the job's state or the user's rights


def after_start(number: int) -> Reading:
    """Give the priority of a started job as fixed.

    Most schedulers would accept a change, to no effect.
    """
    why = "It has started, and priority only orders the queue. Give --priority at open."
    return Reading(number, range(0), why)


@dataclass(frozen=True, repr=False)
class Priorities:
    """A job's priority, and what it can be changed to now."""

    __module__ = "pool"

    level: str | int  # a name, or the number where that has none
    number: int
    choices: tuple[str, ...]
    _text: str

    def __repr__(self) -> str:
        return self._text


def explain(job: str, scale: Scale, reading: Reading) -> Priorities:
    """Put a reading into words, with the levels that can be chosen now."""
    number, allowed, limit = reading
    choices = tuple(name for name in LEVELS if scale.number(name) in allowed)
    lines = [f"{job[0].upper()}{job[1:]} has priority {scale.describe(number)}."]
    if allowed:
        lines.append(f"Choices: {', '.join([*choices, scale.span(allowed)])}.")
    return Priorities(
        scale.level(number), number, choices, "\n".join(filter(None, [*lines, limit]))
    )
