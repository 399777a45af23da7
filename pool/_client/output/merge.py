"""Merging what several ranks printed: once what they all said, and the rest rank by rank."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def _group(pieces: Mapping[tuple[int, ...], Sequence[T]]) -> dict[tuple[int, ...], tuple[T, ...]]:
    ranks_of: dict[tuple[T, ...], list[int]] = defaultdict(list)
    for ranks, items in pieces.items():
        if items:
            ranks_of[tuple(items)] += ranks
    return {tuple(sorted(ranks)): items for items, ranks in ranks_of.items()}


def merge(outputs: Mapping[int, Sequence[T]]) -> Iterator[tuple[tuple[int, ...], T]]:
    """Items with the ranks that gave them. Each rank's items are all there, in its own order."""
    groups = _group({(rank,): outputs[rank] for rank in sorted(outputs)})
    if not groups:
        return
    places: dict[tuple[int, ...], dict[T, list[int]]] = {r: defaultdict(list) for r in groups}
    for ranks, items in groups.items():
        for place, item in enumerate(items):
            places[ranks][item].append(place)
    everyone = tuple(sorted(rank for ranks in groups for rank in ranks))
    reached = dict.fromkeys(groups, 0)

    def up_to(ends: Mapping[tuple[int, ...], int]) -> Iterator[tuple[tuple[int, ...], T]]:
        stretches = {ranks: groups[ranks][reached[ranks] : end] for ranks, end in ends.items()}
        for ranks, items in _group(stretches).items():
            yield from ((ranks, item) for item in items)

    # The shortest output has the fewest lines that match the others' by accident.
    for item in min(groups.values(), key=len) if len(groups) > 1 else ():
        ends = {}
        for ranks in groups:
            found = places[ranks].get(item, [])
            if item == "" or (index := bisect_left(found, reached[ranks])) == len(found):
                break
            ends[ranks] = found[index]
        else:
            yield from up_to(ends)
            yield everyone, item
            reached.update({ranks: end + 1 for ranks, end in ends.items()})
    yield from up_to({ranks: len(items) for ranks, items in groups.items()})
