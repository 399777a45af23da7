"""Choosing what to raise, or to warn of, when a block has ended."""

import warnings
from collections import defaultdict

from pool._client import reports
from pool._client.blocks import deadlock, failures
from pool._client.blocks.execution import BlockExecution
from pool._client.connection import HeadConnection
from pool._client.output import say
from pool._client.variables.upload import Upload
from pool._common.errors import DeadlockError, PoolWarning, WorkerLostError, interruption
from pool._common.ranks import name_ranks, sentence


def raise_trouble(execution: BlockExecution, upload: Upload, head: HeadConnection) -> None:
    status, ranks, answers = head.status, execution.ranks, dict(execution.done)
    notes = defaultdict(list)
    for rank, done in answers.items():
        for note in done.notes:
            notes[note].append(rank)
    for note, members in notes.items():
        warn(f"{sentence(name_ranks(members))} {note}.")
    mpi = head.record.options.get("mpi", False)
    behind = [failures.left_behind_note(r, mpi=mpi)] if (r := execution.left_behind) else []
    if execution.interrupted:
        for note in behind:
            say(note, error=True)
        raise interruption("The block was stopped. What it had assigned so far is kept.")
    if execution.error is not None:
        raise execution.error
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
        raise failures.failure_error(failed, ranks, hints, behind)
    if execution.deadlock:
        raise DeadlockError("\n".join([execution.deadlock, *behind]))
    if any(done.interrupted for done in answers.values()):
        raise (reports.ended_error(head) if status.ending else KeyboardInterrupt)
    left = {ranks.index(rank): done.counts for rank, done in answers.items()}
    if mismatch := deadlock.explain_mismatch(left, ranks):
        raise DeadlockError(mismatch)
    if unreceived := deadlock.explain_unreceived(left):
        warn(unreceived)


def warn(text: str) -> None:
    # With no registry it shows each time, and with this file name it shows no line of ours.
    warnings.warn_explicit(text, PoolWarning, "spmd", 0)
