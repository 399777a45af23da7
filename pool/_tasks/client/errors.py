"""The error of a parallel loop."""

import contextlib
import functools
import inspect
import re
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures.process import BrokenProcessPool
from typing import Any, NamedTuple

import numpy as np

from pool._client import reports
from pool._client.blocks.errors import left_behind_note, revive
from pool._client.debug.places import mark_place
from pool._common.errors import PoolError, TransferError, WorkerLostError
from pool._common.ranks import name_ranks, plural, sentence
from pool._protocol.control import WorkerInfo
from pool._protocol.work import Failure


class BrokenWorkers(WorkerLostError, BrokenProcessPool):
    """A future's `WorkerLostError`, which code that is written for any executor can catch."""

    def _render_traceback_(self) -> list[str]:
        return WorkerLostError(str(self))._render_traceback_()


class LoopError(PoolError):
    """An iteration raised `error`. `index` counts iterations from 0, and `item` is its item.

    From `map`, it also has `results`: by index, the result of each item that had finished.
    """

    __module__ = "pool"
    results: dict[int, Any]

    def __init__(self, message: str, index: int, item: Any, error: BaseException) -> None:
        Exception.__init__(self, message)
        self.index = index
        self.item = item
        self.error = error

    def __reduce__(self) -> tuple[Any, ...]:
        state = {"results": self.results} if "results" in vars(self) else None
        return loop_error, (str(self), self.index, self.item, self.error), state


def loop_error(text: str, index: int, item: Any, error: BaseException) -> LoopError:
    """The `LoopError` for a failed iteration.

    It is of the original's type too, so `except ValueError` works as round a serial loop.
    """
    # Python and IPython give these types a meaning of their own.
    special = (StopIteration, StopAsyncIteration, SyntaxError, ExceptionGroup, PoolError)
    if isinstance(error, Exception) and not isinstance(error, special):
        with contextlib.suppress(Exception):
            members = {"__module__": "pool", "__str__": Exception.__str__}
            both: LoopError = type("LoopError", (LoopError, type(error)), members)(
                text, index, item, error
            )
            vars(both).update(vars(error) | vars(both))
            vars(both).pop("__notes__", None)  # they are in the text
            # Built-in errors keep `errno`, `name` and the like outside their dictionary.
            for name, _ in inspect.getmembers(type(error), inspect.ismemberdescriptor):
                if not name.startswith("__") and name not in ("index", "item", "error"):
                    with contextlib.suppress(AttributeError):
                        setattr(both, name, getattr(error, name))
            return both
    return LoopError(text, index, item, error)


def original_error(
    failure: Failure, rank: int, subject: str, *, may_exit: bool = False
) -> Exception:
    """The error itself, with a note of where it was raised, if it can stand for a result.

    With `may_exit`, a SystemExit or the like keeps its type too, as the standards ask.
    """
    note = "\n".join([f"Raised by {subject} on worker {rank}", *failure.details()])
    original = revive(failure)
    # Another kind would end or interrupt a script, and a future takes a false one for success.
    with contextlib.suppress(Exception):
        if isinstance(original, Exception) and original:
            vars(original).setdefault("__notes__", [])  # or its __getattr__ would be asked
            original.add_note(note)
            return original
    error = PoolError(failure.summary)
    if may_exit and not isinstance(original, Exception):
        with contextlib.suppress(TypeError):
            error = type(failure.type, (PoolError, type(original)), {})(failure.summary)
            error.code = getattr(original, "code", None)
    error.add_note(note)
    mark_place(error, failure)
    return error


_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 80


def brief(item: object) -> str:
    try:
        return " ".join(_brief.repr(item.item() if isinstance(item, np.generic) else item).split())
    except ValueError:  # Python refuses to write out a huge integer
        return f"<{type(item).__name__}>"


def name_of(function: Callable[..., Any]) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


def describe_call(call: functools.partial[Any]) -> str:
    def word(value: object) -> str:
        plain = value is None or isinstance(value, int | float | str)
        return reprlib.repr(value) if plain else f"<{type(value).__name__}>"

    words = [*map(word, call.args), *(f"{k}={word(v)}" for k, v in call.keywords.items())]
    return f"`{name_of(call)}({', '.join(words[:6] + ['...'] * (len(words) > 6))})`"


# Fewer would blame an innocent task when a node goes down and its workers end one by one.
MOST_TRIES = 3


class Death(NamedTuple):
    """A worker's death while it ran a task."""

    rank: int
    reason: str


def transfer_error(failure: Failure, rank: int, subject: str) -> TransferError:
    if failure.type == "ModuleNotFoundError":
        advice = "Install it in the workers' Python, or put it in a folder that they share."
    elif failure.doing.startswith("sending"):
        advice = "Return only the data that you need."
    else:
        advice = "Correct that and run it again."
    return TransferError(
        f"Worker {rank} failed {failure.doing}, for {subject}: {failure.summary}\n{advice}"
    )


def unreadable_error(error: BaseException, subject: str) -> TransferError:
    return TransferError(
        f"{sentence(subject)} cannot be loaded in the notebook ({type(error).__name__}: "
        f"{error}). Return only the data that you need."
    )


def stranded_error(
    reasons: Mapping[int, str], workers: Mapping[int, WorkerInfo]
) -> WorkerLostError:
    text = f"No worker is left to run tasks.\n{reports.lost_error(reasons, workers)}"
    return WorkerLostError(text, reasons)


def killer_error(subject: str, deaths: Sequence[Death]) -> WorkerLostError:
    lines = [
        f"{sentence(subject)} was running when {plural(len(deaths), 'worker')} died, "
        "so it was not tried again.",
        *(f"  worker {rank}: {reason}" for rank, reason in deaths),
        "Run %pool repair to replace what was lost. Then fix it or leave it out.",
    ]
    return WorkerLostError("\n".join(lines), dict(deaths))


def retry_note(death: Death) -> str:
    return (
        f"Lost worker {death.rank}: {death.reason}. Its work is being tried again on the others. "
        "%pool repair replaces it."
    )


def stuck_error(ranks: Sequence[int]) -> WorkerLostError:
    reasons = dict.fromkeys(ranks, "it is still running a cancelled task")
    return WorkerLostError(f"Nothing was run. {left_behind_note(ranks)}", reasons)


def waiting_note(ranks: Iterable[int]) -> str:
    return f"Waiting for the futures that are running on {name_ranks(ranks)}"


def unassigned_name(failure: Failure) -> str | None:
    found = re.match(r"cannot access (?:local|free) variable '(\w+)'", failure.message)
    return found[1] if found and failure.type in ("UnboundLocalError", "NameError") else None
