"""What the panel does to a pool, and asks of it. Each function blocks until it is done."""

import shlex
from pathlib import Path

from pool._client import control, reports
from pool._client.launch import PoolRequest
from pool._common.errors import ConfigError, PoolClosedError, PoolError
from pool._common.logs import log_files
from pool._common.ranks import name_ranks, parse_ranks
from pool._common.timeouts import SILENCE_SECONDS
from pool._config import from_plain, list_profiles, read_level
from pool._config.profiles import BUILT_IN
from pool._lab.logs import read_logs
from pool._lab.pools import hurt_ranks
from pool._lab.watching import PoolObserver, watch
from pool._state.pools import PoolRecord
from pool._transport.sockets import Message

_REPLACEMENT_SECONDS = 300


def profiles(folder: Path) -> list[Message]:
    """Those that a kernel in `folder` can open: the user's own first."""
    found = sorted(list_profiles(folder), key=lambda profile: profile.source == BUILT_IN)
    return [
        {"name": profile.name, "word": shlex.quote(profile.name), "summary": profile.summary}
        for profile in found
        if profile.name.isprintable()  # it becomes part of one line in a cell
    ]


def close(record: PoolRecord) -> str:
    control.close(record, "it was closed from the JupyterLab panel")
    return f"The pool {record.name} is closed."


def repair(record: PoolRecord) -> str:
    watched = _open(record)
    workers = watched.head.state["workers"]
    if not (hurt := hurt_ranks(workers, watched.glance())):
        return "No worker needs repair."
    if from_plain(record.options).mpi:
        raise PoolError(
            "MPI cannot take in new workers. Restart the pool, which replaces them all."
        )
    _replace(watched, hurt, afresh=False)
    return f"Replaced {name_ranks(hurt)}. The others keep their variables."


def restart(record: PoolRecord) -> str:
    watched = _open(record)
    _replace(watched, sorted(watched.head.state["workers"]), afresh=True)
    return f"Replaced every worker of {record.name}."


def _replace(watched: PoolObserver, wanted: list[int], *, afresh: bool) -> None:
    head = watched.head
    gone = [rank for rank in wanted if head.state["workers"][rank].get("beyond_repair")]
    ranks = [rank for rank in wanted if rank not in gone]

    def are(state: str) -> list[int]:
        return [rank for rank in ranks if head.state["workers"][rank]["state"] == state]

    if ranks:
        head.ask("replace", ranks=ranks, afresh=afresh)
        watched.wait(lambda: not are("starting"), _REPLACEMENT_SECONDS)
    _raise_if_ended(watched)
    if gone:
        raise PoolError(
            f"The node of {name_ranks(gone)} is gone, so nothing can start there. "
            "Close the pool and open it again."
        )
    if failed := are("lost") + are("starting"):
        raise PoolError(f"No replacement came for {name_ranks(failed)}. The logs may say why.")


def priorities(record: PoolRecord) -> Message:
    scheduler, request, job_id = control.job_of(record)
    found = scheduler.priorities(request, job_id)
    return {"level": str(found.level), "choices": found.choices, "text": repr(found)}


def set_priority(record: PoolRecord, level: str) -> Message:
    scheduler, request, job_id = control.job_of(record)
    scheduler.set_priority(request, job_id, read_level(level))
    return priorities(record)


def hold(record: PoolRecord, *, held: bool) -> str:
    scheduler, request, job_id = control.job_of(record)
    (scheduler.hold if held else scheduler.release)(request, job_id)
    if record.is_here and record.is_open:
        head = (watched := watch(record)).head
        head.tell("refresh")  # the head may be between two polls
        watched.wait(lambda: (head.state["job"]["state"] == "held") == held, SILENCE_SECONDS)
    return f"{scheduler.title} job {job_id} is {'held' if held else 'released'}."


def log(record: PoolRecord, rank: str | None) -> str:
    files = log_files(record.folder, _rank(record, rank))
    return read_logs({f"[{label}] " if rank is None else "": path for label, path in files.items()})


def stacks(record: PoolRecord, rank: str | None) -> str:
    only, watched = _rank(record, rank), _answering(record)
    with watched.stacks_turn:
        return reports.stacks(watched.head, only)


def doctor(record: PoolRecord) -> str:
    """The report as HTML."""
    from pool._doctor.gpu.examine import examine_nodes

    watched, options = _open(record), from_plain(record.options)
    workers = watched.head.state["workers"]
    if not (hosts := {rank: workers[rank]["host"] for rank in watched.ready()}):
        raise PoolError("No worker is left to examine. Repair the pool first.")
    is_named = f"--name {record.name}" in record.line
    asked = PoolRequest(options, record.name if is_named else None, record.keep, record.given)
    return examine_nodes(watched.gpu_facts, hosts, options, open_line=asked.line)._repr_html_()


def dashboard_address(record: PoolRecord) -> str:
    address: str | None = _open(record).glance()["declared"].get("dashboard")
    if address is None:
        raise ConfigError(f"Dask has not started on {record.name}. Run %pool dask in its notebook.")
    return address


def _rank(record: PoolRecord, word: str | None) -> int | None:
    if word is None:
        return None
    size = from_plain(record.options).workers
    rank, *others = parse_ranks(word, size.minimum if size else 0)
    if others:
        raise ConfigError("Name one worker, or none for all of them.")
    return rank


def _answering(record: PoolRecord) -> PoolObserver:
    watched = watch(record)
    if not watched.wait(watched.glance, SILENCE_SECONDS):
        raise PoolError(f"The controller of {record.name} does not answer. Close the pool.")
    _raise_if_ended(watched)
    return watched


def _open(record: PoolRecord) -> PoolObserver:
    watched = _answering(record)
    if watched.head.state["state"] != "open":
        raise PoolError(f"The workers of {record.name} have not started yet. Try again then.")
    return watched


def _raise_if_ended(watched: PoolObserver) -> None:
    if ending := watched.head.state["ending"]:
        raise PoolClosedError(f"The pool is closed: {ending['reason']}")
