"""Proving that a wait can never end, with no timeout involved.

Each rank that waits, or has left the block, has told how many messages it had then sent to each
rank and received from each. Take a set of such ranks in which everyone waits only for members, and
has received all that those members had sent it. Whoever wakes first would need a message that some
member sent after its report, and that member would have had to wake earlier. So nobody wakes. An
old report from a rank that has since moved on cannot belong to such a set, and a rank that computes
has made no report.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from pool._common.frames import describe_place
from pool._common.ranks import name_ranks, plural
from pool._protocol.work import Waiting
from pool._spmd.communicator import Collective, MessageCounts

_MOST_LINES = 12
_SAME_CALLS = "Every rank must make the same collective calls, in the same order."


def find_stuck(
    waits: Mapping[int, Waiting], left: Mapping[int, MessageCounts], size: int
) -> set[int]:
    """Find the waiting ranks that can never go on. Ranks are the block's."""
    all_counts = {rank: wait.counts for rank, wait in waits.items()} | dict(left)
    stuck = waits.keys() - left.keys()

    def may_wake(rank: int) -> bool:
        source = waits[rank].source
        return any(
            (other not in stuck and other not in left)
            or all_counts[other].sent[rank] != all_counts[rank].arrived[other]
            for other in (range(size) if source is None else [source])
        )

    waiting_for = defaultdict(list)  # under None, for any rank
    for rank in stuck:
        waiting_for[waits[rank].source].append(rank)
    hopeful = [rank for rank in stuck if may_wake(rank)]
    while hopeful:
        stuck.discard(rank := hopeful.pop())
        hopeful += waiting_for.pop(rank, []) + waiting_for.pop(None, [])
    return stuck


def _names(ranks: Sequence[int] | set[int], members: Sequence[int]) -> str:
    text = name_ranks(ranks, "rank")
    workers = [members[rank] for rank in ranks]
    return text if workers == list(ranks) else f"{text} ({name_ranks(workers)})"


def _collective(wait: Waiting) -> Collective | None:
    return None if wait.call.startswith("receive(") else wait.counts.recent[-1]


def explain_deadlock(
    stuck: set[int],
    waits: Mapping[int, Waiting],
    left: Mapping[int, MessageCounts],
    members: Sequence[int],
) -> str:
    """Say what each stuck rank waits for, and why it cannot come."""
    all_counts = {rank: waits[rank].counts for rank in stuck} | dict(left)
    groups, awaited = defaultdict(list), set()
    for rank in sorted(stuck):
        wait = waits[rank]
        others = set(all_counts) - {rank} if wait.source is None else {wait.source}
        if call := _collective(wait):
            others = {r for r, counts in all_counts.items() if call not in counts.recent} or others
        awaited |= others
        whom = _names(sorted(others), members) if others else "a message that it never sent itself"
        if wait.source is None and others:
            whom = "any rank"
        place = describe_place(wait.frames)
        groups[f"in spmd.{wait.call} for {whom}" + (f", at {place}" if place else "")].append(rank)
    lines = [
        f"  {_names(ranks, members)} {'waits' if len(ranks) == 1 else 'wait'} {text}"
        for text, ranks in groups.items()
    ]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"  ... and {len(lines) - _MOST_LINES} more like these"]
    if gone := sorted(awaited & left.keys()):
        lines.append(f"  {_names(gone, members)} had already left the block")
    if any(_collective(waits[rank]) for rank in stuck):
        advice = _SAME_CALLS
    else:
        advice = "Every receive needs a send with the same tag. To swap values, use send_receive."
    return "\n".join(["These waits could never end:", *lines, advice])


def explain_mismatch(left: Mapping[int, MessageCounts], members: Sequence[int]) -> str | None:
    """Say where the ranks' collective calls differed, if they did.

    Collectives that differ need not block: a lone `broadcast` returns at once on its root.
    """
    all_counts = left.values()
    if len({(counts.collectives, counts.checksum) for counts in all_counts}) <= 1:
        return None
    first = max(counts.recent[0].number if counts.recent else 0 for counts in all_counts)
    lines = [f"  they differ somewhere in the first {first}"]
    for number in range(first, max(counts.collectives for counts in all_counts)):
        calls = defaultdict(list)
        for rank, counts in sorted(left.items()):
            call = next((c.call for c in counts.recent if c.number == number), None)
            calls[f"called spmd.{call}" if call else "left the block"].append(rank)
        if len(calls) > 1:
            lines = [f"  {_names(ranks, members)} {did}" for did, ranks in calls.items()]
            break
    return "\n".join(["The ranks' collective calls do not match:", *lines, _SAME_CALLS])


def explain_unreceived(left: Mapping[int, MessageCounts]) -> str | None:
    """Say which messages were sent and never received, if any."""
    balance: Counter[tuple[int, int, object]] = Counter()
    for counts in left.values():
        if counts.balance:
            balance.update(counts.balance)
    unread = [(key, count) for key, count in balance.items() if count > 0]
    if not unread:
        return None
    parts = [
        f"{count} from rank {source} to rank {dest} with tag {tag!r}"
        for (source, dest, tag), count in sorted(unread, key=lambda item: item[0][:2])[:6]
    ]
    total = sum(count for _, count in unread)
    return (
        f"{plural(total, 'message')} {'was' if total == 1 else 'were'} sent but never received, "
        f"and will not reach a later block: {'; '.join(parts)}{'; ...' if len(unread) > 6 else '.'}"
    )
