"""Naming whoever held a block up. Only durations are compared, so clocks do not matter."""

from collections.abc import Sequence
from statistics import median_low

from pool._client.timeline.lanes import Lane
from pool._client.timeline.rows import duration
from pool._common.ranks import name_ranks, sentence
from pool._spmd.meter import COMMUNICATION, COMPUTE, LOADING, WAITING

# A straggler needs this much longer than the median worker, by each of three measures.
_EXCESS_OF_MEDIAN = 0.25
_EXCESS_OF_BLOCK = 0.1
_EXCESS_SECONDS = 0.05
# Workers that share cores cannot all start at once, which is nobody's fault.
_LATE_SECONDS = 0.25
_NOTABLE_SHARE = 0.3
_MOST_NAMED_CHARACTERS = 40

_DOINGS = {
    LOADING: "loaded variables and modules",
    COMPUTE: "computed",
    COMMUNICATION: "communicated",
}
_OUTCOMES = {
    "failed": ("failed.", "failed."),
    "stopped": ("was stopped.", "were stopped."),
    "lost": ("was lost, with its record.", "were lost, with their records."),
    "running": (
        "is still running. %pool stacks shows where.",
        "are still running. %pool stacks shows where.",
    ),
}


def _lateness(lane: Lane) -> float:
    return lane.start if lane.start > _LATE_SECONDS else 0.0


def _burden(lane: Lane) -> float:
    return _lateness(lane) + lane.work


def _typical(lanes: Sequence[Lane]) -> Lane | None:
    # An error cuts a worker's time short, which must not make the others look slow.
    whole = [lane for lane in lanes if lane.outcome in ("finished", "stopped")]
    return sorted(whole, key=_burden)[(len(whole) - 1) // 2] if whole else None


def find_stragglers(lanes: Sequence[Lane], seconds: float) -> list[Lane]:
    """Find the workers that held the others up, the slowest first."""
    if (typical := _typical(lanes)) is None:
        return []
    usual = _burden(typical)
    limit = usual + max(usual * _EXCESS_OF_MEDIAN, seconds * _EXCESS_OF_BLOCK, _EXCESS_SECONDS)
    return sorted((lane for lane in lanes if _burden(lane) > limit), key=_burden, reverse=True)


def _names(lanes: Sequence[Lane]) -> str:
    text = name_ranks(lane.worker for lane in lanes)
    if len(text) > _MOST_NAMED_CHARACTERS:
        text = f"{name_ranks(lane.worker for lane in lanes[:3])} and {len(lanes) - 3} more"
    return sentence(text)


def _accuse(stragglers: Sequence[Lane], lanes: Sequence[Lane]) -> list[str]:
    worst, typical = stragglers[0], _typical(lanes)
    assert typical is not None
    who = _names(stragglers)
    hosts = {lane.host for lane in stragglers}
    if len(hosts) == 1 and len({lane.host for lane in lanes}) > 1:
        who += f" on {worst.host}"
    if len(stragglers) == 1:
        who += " is the straggler: it"
    else:
        who += f" are the stragglers: worker {worst.worker}"
    own, usual = worst.trace.totals, typical.trace.totals
    cause = max(_DOINGS, key=lambda activity: own[activity] - usual[activity])
    if _lateness(worst) - _lateness(typical) > own[cause] - usual[cause]:
        return [
            f"{who} started {duration(worst.start)} late.",
            "It may have been busy with a future or a p.client call, or short of a core.",
        ]
    lines = [
        f"{who} {_DOINGS[cause]} for {duration(own[cause])}, against "
        f"{duration(usual[cause])} for the median worker."
    ]
    if cause == COMPUTE and (share := worst.trace.cpu / worst.work) < 0.5:
        lines.append(
            f"It had a CPU for {share:.0%} of that time. For the rest it slept, shared its core, "
            "or waited for a disk, a network or a GPU."
        )
    return lines


def _acquit(lanes: Sequence[Lane], seconds: float) -> list[str]:
    lines = ["No straggler."]
    if seconds < _EXCESS_SECONDS:
        return lines

    def share(activity: int) -> float:
        return sum(lane.trace.totals[activity] for lane in lanes) / (seconds * len(lanes))

    usual = median_low(lane.work for lane in lanes)
    if idle := [lane for lane in lanes if lane.work < usual / 2 - _EXCESS_SECONDS]:
        lines.append(f"{_names(idle)} had less than half of the median worker's work.")
    elif share(WAITING) > _NOTABLE_SHARE:
        lines.append(
            f"The workers waited for {share(WAITING):.0%} of the time: they were slow in turns, "
            "or their messages were under way."
        )
    if share(COMMUNICATION) > _NOTABLE_SHARE:
        lines.append(
            f"Communication took {share(COMMUNICATION):.0%} of the time. Try fewer messages, or "
            "less data."
        )
    if share(LOADING) > _NOTABLE_SHARE:
        lines.append(
            f"Loading variables and modules took {share(LOADING):.0%} of the time. Only what "
            "changes is loaded again."
        )
    return lines


def judge(
    lanes: Sequence[Lane], stragglers: Sequence[Lane], seconds: float, *, mpi: bool
) -> list[str]:
    """Sum the block up in sentences, of which the first is the headline."""
    lines = _accuse(stragglers, lanes) if stragglers else []
    for outcome, (one, several) in _OUTCOMES.items():
        if members := [lane for lane in lanes if lane.outcome == outcome]:
            line = f"{_names(members)} {one if len(members) == 1 else several}"
            lines.insert(0 if outcome == "running" else len(lines), line)
    if unseen := " and ".join(sorted({lane.trace.unseen for lane in lanes} - {""})):
        lines.append(f"Waits inside {unseen} count as compute, and can hide a straggler.")
    if not lines and len(lanes) > 1:
        lines = _acquit(lanes, seconds)
        if mpi and seconds >= _EXCESS_SECONDS:  # COMM_WORLD or a kept communicator leaves no trace
            lines.insert(1, "Waits inside your own MPI calls count as compute, and could hide one.")
    return lines
