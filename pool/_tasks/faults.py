"""Saying what went wrong with a task, and what to do next."""

import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from pool._blocks import failures
from pool._errors import PoolWarning, TransferError, WorkerLostError
from pool._protocol import Failure
from pool._ranks import name_ranks, plural, sentence
from pool._wire import Message

# Fewer would blame an innocent task when a node goes down and its workers end one by one.
MOST_TRIES = 3


class Death(NamedTuple):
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


def stranded_error(reasons: Mapping[int, str], workers: Mapping[int, Message]) -> WorkerLostError:
    text = f"No worker is left to run tasks.\n{failures.lost_error(reasons, workers)}"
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
    return WorkerLostError(f"Nothing was run. {failures.left_behind_note(ranks)}", reasons)


def waiting_note(ranks: Iterable[int]) -> str:
    return f"Waiting for the futures that are running on {name_ranks(ranks)}"


def unassigned_name(failure: Failure) -> str | None:
    found = re.match(r"cannot access (?:local|free) variable '(\w+)'", failure.message)
    return found[1] if found and failure.type in ("UnboundLocalError", "NameError") else None


def warn(text: str, where: str) -> None:
    # With no registry it shows each time, and with this file name it shows no line of ours.
    warnings.warn_explicit(text, PoolWarning, where, 0)
