"""Turning what went wrong on the workers into one error that says what to do next."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from pool._client import reports
from pool._client.blocks import deadlock
from pool._client.blocks.execution import BlockExecution
from pool._client.connection import HeadConnection
from pool._client.debug.places import mark_place
from pool._client.output import say
from pool._client.variables.upload import Upload
from pool._common.errors import (
    DeadlockError,
    MissingEntryError,
    PoolError,
    SpmdError,
    TransferError,
    WorkerLostError,
    interruption,
    warn,
)
from pool._common.ranks import group_ranks, name_ranks, sentence
from pool._protocol.work import Failure
from pool._serialization.pickling import unpack

_MOST_GROUPS = 4
_OUTLIVED = (
    "This was stopped by the end of the pool's job. The pool goes on in the next one, so run it "
    "again. A block that calls spmd.restore and spmd.checkpoint is run again by itself."
)


class RunAgain(Exception):
    """The block goes on in the pool's next job."""


def raise_any(execution: BlockExecution, upload: Upload, head: HeadConnection) -> None:
    """Give the warnings of a block that has ended, and raise its error if it has one."""
    status, ranks, answers = head.status, execution.ranks, dict(execution.done)
    notes = defaultdict(list)
    for rank, done in answers.items():
        for note in done.notes:
            notes[note].append(rank)
    for note, members in notes.items():
        warn(f"{sentence(name_ranks(members))} {note}.", "spmd")
    mpi = head.record.options.get("mpi", False)
    behind = [left_behind_note(r, mpi=mpi)] if (r := execution.left_behind) else []
    if behind and head.is_lagging:
        behind = ["The cluster does not answer. The block stops when the connection is back."]
        if execution.interrupted:
            raise interruption(f"{behind[0]} What it assigns until then is kept.")
    if execution.interrupted:
        for note in behind:
            say(note, error=True)
        raise interruption("The block was stopped. What it had assigned so far is kept.")
    if execution.error is not None:
        raise execution.error
    if execution.outlived_job and not status.ending:
        if execution.is_resumable or execution.was_returned:
            raise RunAgain
        raise WorkerLostError(_OUTLIVED, dict.fromkeys(ranks, "its job has ended"))
    if execution.lost:
        if status.ending:
            raise reports.ended_error(head)
        error = reports.lost_error(execution.lost, status.workers)
        raise WorkerLostError("\n".join([str(error), *behind]), error.reasons)
    if failed := {rank: done.failure for rank, done in answers.items() if done.failure}:
        hints = upload.hints | {
            name: f"`{name}` is a Composite with no entry on {name_ranks(missing)}: it was "
            "never assigned there, or that worker has been replaced since."
            for name, composite in upload.composites.items()
            if (missing := set(ranks) - composite._slots().keys())
        }
        raise failure_error(failed, ranks, hints, behind)
    if execution.deadlock:
        raise DeadlockError("\n".join([execution.deadlock, *behind]))
    if any(done.interrupted for done in answers.values()):
        raise (reports.ended_error(head) if status.ending else KeyboardInterrupt)
    left = {ranks.index(rank): done.counts for rank, done in answers.items()}
    if mismatch := deadlock.explain_mismatch(left, ranks):
        raise DeadlockError(mismatch)
    if unreceived := deadlock.explain_unreceived(left):
        warn(unreceived, "spmd")


def left_behind_note(ranks: Sequence[int], *, mpi: bool = False) -> str:
    one = len(ranks) == 1
    if mpi:
        return (
            f"{sentence(name_ranks(ranks))} {'has' if one else 'have'} not stopped: a call on "
            "spmd.comm, like all compiled code, cannot be interrupted, and waits for ever for a "
            f"rank that has left. %pool stacks shows where. {reports.RESTART_MPI}"
        )
    return (
        f"{sentence(name_ranks(ranks))} {'has' if one else 'have'} not stopped: compiled code "
        "cannot be interrupted, and a bare `except:` catches interrupts. "
        f"%pool stacks shows where. Wait for {'it' if one else 'them'}, or "
        f"run %pool repair, which replaces {'it and loses its' if one else 'them and loses their'} "
        "variables."
    )


def revive(failure: Failure) -> BaseException:
    error = None
    if failure.pickled is not None:
        with contextlib.suppress(Exception, SystemExit):
            error = unpack([memoryview(buffer) for buffer in failure.pickled])
    if not isinstance(error, BaseException):
        error = RuntimeError(f"{failure.type}: {failure.message}")
    mark_place(error, failure)
    return error


def failure_error(
    failures: Mapping[int, Failure],
    ranks: Sequence[int],
    hints: Mapping[str, str],
    notes: list[str],
) -> PoolError:
    """One error for all `failures`. `hints` say, by name, why a variable may be missing."""

    def likeness(rank: int) -> tuple[object, ...]:
        return failures[rank].doing, failures[rank].summary, *failures[rank].frames

    groups, lines = list(group_ranks(failures, likeness).values()), []
    for members in groups[:_MOST_GROUPS]:
        failure = failures[members[0]]
        who = sentence(name_ranks(members))
        if not failure.doing and (places := [ranks.index(rank) for rank in members]) != members:
            who += f" ({name_ranks(places, 'rank')} of this block)"
        did = f"failed {failure.doing}:" if failure.doing else "raised"
        lines += [f"{who} {did} {failure.summary}", *failure.details()]
        missing = re.match(r"name '(\w+)' is not defined", failure.message)
        if missing and missing[1] in hints:
            lines.append(hints[missing[1]])
        elif failure.doing and failure.type == "ModuleNotFoundError":
            lines.append(
                "Install it in the workers' Python, or put it in a folder that they share."
            )
        elif failure.doing.startswith("sending"):
            lines.append("Use it in a %%spmd cell, and fetch only the data that you need.")
    if rest := [rank for members in groups[_MOST_GROUPS:] for rank in members]:
        lines.append(f"{sentence(name_ranks(rest))} failed too; the error's .errors has them all.")
    text = "\n".join([*lines, *notes])
    if all(f.doing and not f.doing.startswith("reloading") for f in failures.values()):
        missing_entry = all(f.type == "MissingEntryError" for f in failures.values())
        return (MissingEntryError if missing_entry else TransferError)(text)
    return spmd_error(text, {ranks.index(rank): revive(f) for rank, f in sorted(failures.items())})


def spmd_error(text: str, errors: Mapping[int, BaseException]) -> SpmdError:
    """An `SpmdError` that is also of the errors' type, if they share one, for `except` to catch."""
    first = next(iter(errors.values()))
    kind = type(first)
    # Python and IPython give these types a meaning of their own.
    special = (StopIteration, StopAsyncIteration, SyntaxError, ExceptionGroup, SpmdError)
    alike = all(type(error) is kind for error in errors.values())
    if alike and isinstance(first, Exception) and not isinstance(first, special):
        with contextlib.suppress(Exception):
            members: dict[str, Any] = {
                "__module__": "pool",
                "__init__": SpmdError.__init__,
                "__str__": lambda self: text,
                "__reduce__": lambda self: (spmd_error, (text, self.errors)),
            }
            error: SpmdError = type("SpmdError", (SpmdError, kind), members)(text, errors)
            for name in set(dir(first)) - set(dir(SpmdError)) - {"errors"}:
                with contextlib.suppress(Exception):  # a handler may read `errno` or `returncode`
                    if not callable(value := getattr(first, name)):
                        setattr(error, name, value)
            return error
    return SpmdError(text, errors)
