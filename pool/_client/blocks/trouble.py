"""Choosing what to raise, or to warn of, when a block has ended."""

import warnings
from collections import defaultdict

from pool._client.blocks import deadlock, failures
from pool._client.blocks.execution import Exchange
from pool._client.connection import Link
from pool._client.output import say
from pool._client.variables.upload import Shipment
from pool._common.errors import DeadlockError, PoolWarning, WorkerLostError, interruption
from pool._common.ranks import name_ranks, sentence


def raise_trouble(exchange: Exchange, shipment: Shipment, link: Link) -> None:
    state, ranks, answers = link.state, exchange.ranks, dict(exchange.done)
    notes = defaultdict(list)
    for rank, done in answers.items():
        for note in done.notes:
            notes[note].append(rank)
    for note, members in notes.items():
        warn(f"{sentence(name_ranks(members))} {note}.")
    mpi = link.record.options.get("mpi", False)
    behind = [failures.left_behind_note(r, mpi=mpi)] if (r := exchange.left_behind) else []
    if exchange.interrupted:
        for note in behind:
            say(note, error=True)
        raise interruption("The block was stopped. What it had assigned so far is kept.")
    if exchange.error is not None:
        raise exchange.error
    if exchange.lost:
        if state["ending"]:
            raise failures.ended_error(state, link.record.line)
        error = failures.lost_error(exchange.lost, state["workers"])
        raise WorkerLostError("\n".join([str(error), *behind]), error.reasons)
    if failed := {rank: done.failure for rank, done in answers.items() if done.failure}:
        hints = shipment.hints | {
            name: f"`{name}` is a Composite with no entry on {name_ranks(missing)}: it was "
            "never assigned there, or that worker has been replaced since."
            for name, composite in shipment.composites.items()
            if (missing := set(ranks) - composite._slots().keys())
        }
        raise failures.failure_error(failed, ranks, hints, behind)
    if exchange.deadlock:
        raise DeadlockError("\n".join([exchange.deadlock, *behind]))
    if any(done.interrupted for done in answers.values()):
        raise (
            failures.ended_error(state, link.record.line) if state["ending"] else KeyboardInterrupt
        )
    left = {ranks.index(rank): done.ledger for rank, done in answers.items()}
    if mismatch := deadlock.explain_mismatch(left, ranks):
        raise DeadlockError(mismatch)
    if unreceived := deadlock.explain_unreceived(left):
        warn(unreceived)


def warn(text: str) -> None:
    # With no registry it shows each time, and with this file name it shows no line of ours.
    warnings.warn_explicit(text, PoolWarning, "spmd", 0)
