"""The events of debugging, profiling and logging, which a worker writes among its output.

So they keep their order with what it prints, and arrive ahead of its answer.
"""

from typing import NamedTuple

# The kinds of event.
PROMPT = "prompt"  # a `Prompt`
RESUMED = "resumed"  # nothing: the work that had stopped is over, or has left the debugger
PROFILE = "profile"  # a list of `Timing`
RECORD = "record"  # a `Record`


class Prompt(NamedTuple):
    """A worker has stopped in some work, and waits for a `Command`."""

    work: int
    text: str  # what the debugger has written since the last command; the last line is its prompt


class Timing(NamedTuple):
    """The time that one block or chunk spent in one function."""

    file: str
    line: int
    function: str
    calls: int
    own: float
    total: float  # with what it calls


class Record(NamedTuple):
    """A log record."""

    fields: str  # JSON
    written_to: list[str]  # the destinations of the worker's own handlers that have had it
    last_resort: str  # what to print if the notebook has no handler either
