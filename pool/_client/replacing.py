"""An owner's changes to its pool's workers: repairing, restarting and resizing."""

from functools import partial

from pool._client.blocks.runner import STRAGGLER_SECONDS
from pool._client.limits import require_room
from pool._client.session import Session
from pool._client.variables import manifest
from pool._client.waiting import await_job
from pool._common.errors import ConfigError
from pool._common.ranks import name_ranks

_GPU_NEWS_SECONDS = 0.5


def repair(session: Session) -> list[int]:
    head = session.head
    session.wait()
    await_job(head, ())
    session.control.raise_if_ended()
    head.wait_until(lambda: not session.stuck(), STRAGGLER_SECONDS)
    if any(worker.gpus for worker in head.status.workers.values()):
        # A task's error can come ahead of the news that its GPU has failed.
        head.wait_until(session.needing_repair, _GPU_NEWS_SECONDS)
    return _replace(session, session.needing_repair(), afresh=False)


def restart(session: Session) -> None:
    for feature in session.features:
        feature.before_restart()
    session.wait()
    _replace(session, list(range(session.size)), afresh=True)


def _replace(session: Session, ranks: list[int], *, afresh: bool) -> list[int]:
    with session.runner.turn():
        await_job(session.head, ())
        return session.control.replace(
            ranks,
            afresh=afresh,
            is_ready=session.runner.workers.is_free,
            on_replaced=partial(_after_replacement, session),
        )


def _after_replacement(session: Session) -> None:
    for feature in session.features:
        feature.after_replacement()


def resize(session: Session, size: int, *, waits: bool) -> None:
    session.wait()
    if session.options.mpi:
        raise ConfigError(
            "An MPI pool cannot be resized, since its ranks start together. Run %pool save "
            f"FOLDER, %pool close, {session.request.line(workers=size)}, and %pool restore FOLDER."
        )
    with session.runner.turn():
        await_job(session.head, ())
        if size < session.size:
            _refuse_losses(session, range(size, session.size))
        elif not session.head.is_far:
            require_room(size, local=session.options.scheduler == "local")
        session.control.resize(size, waits=waits)
        if waits:
            session.await_answers()
            _after_replacement(session)


def _refuse_losses(session: Session, ranks: range) -> None:
    held = [words for feature in session.features for words in feature.held_on(ranks)]
    if held := [*manifest.held_on(session.runner, session.namespace, ranks), *held]:
        raise ConfigError(
            f"The pool keeps its size, since {name_ranks(ranks)} would take with them parts "
            f"of {', '.join(held)}. Gather or save what you need, `del` those, and resize "
            "again. A distributed array that was saved restores onto any size."
        )
