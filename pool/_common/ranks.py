"""Sets of ranks as people write them, `0,2-3`, and the words around them."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from itertools import groupby, pairwise
from operator import index
from typing import TypeVar

from pool._common.errors import ConfigError

K = TypeVar("K", bound=Hashable)

# Up to this length, ranks are listed in the form that `parse_ranks` reads.
_PLAIN_CHARACTERS = 32


def format_ranks(ranks: Iterable[int]) -> str:
    """`[0, 2, 3]` becomes `0,2-3`. Long lists may become `0,2,...,126` or `0-127 except 5,9`."""
    ordered = sorted(set(ranks))
    if len(text := _spans(ordered)) <= _PLAIN_CHARACTERS:
        return text
    first, last = ordered[0], ordered[-1]
    gaps = sorted(set(range(first, last)).difference(ordered))
    return min(_strides(ordered), f"{first}-{last} except {_strides(gaps)}", key=len)


def _spans(ordered: list[int]) -> str:
    runs = groupby(enumerate(ordered), key=lambda pair: pair[1] - pair[0])
    spans = ([rank for _, rank in run] for _, run in runs)
    return ",".join(str(s[0]) if len(s) == 1 else f"{s[0]}-{s[-1]}" for s in spans)


def _strides(ordered: list[int]) -> str:
    steps = {after - before for before, after in pairwise(ordered)}
    if len(ordered) > 4 and len(steps) == 1 and steps != {1}:
        return f"{ordered[0]},{ordered[1]},...,{ordered[-1]}"
    return _spans(ordered)


def name_ranks(ranks: Iterable[int], noun: str = "worker") -> str:
    """`worker 3` or `workers 0-7`."""
    unique = set(ranks)
    return f"{noun}{'' if len(unique) == 1 else 's'} {format_ranks(unique)}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def group_ranks(ranks: Iterable[int], key: Callable[[int], K]) -> dict[K, list[int]]:
    """The ranks that have each key, in order."""
    groups = defaultdict(list)
    for rank in sorted(ranks):
        groups[key(rank)].append(rank)
    return dict(groups)


def parse_ranks(ranks: str | int | Iterable[int], size: int) -> list[int]:
    """The sorted ranks that `ranks` names in a pool of `size` workers."""
    wrong = ConfigError(f"{ranks!r} is not a list of ranks. Write it like 0,2-3.")
    spans = []
    if isinstance(ranks, str):
        for part in ranks.split(","):
            match = re.fullmatch(r"\s*(\d{1,9})\s*(?:-\s*(\d{1,9})\s*)?", part)
            if not match:
                raise wrong
            spans.append((int(match[1]), int(match[2] or match[1])))
    else:
        try:
            spans = [
                (index(r), index(r)) for r in (ranks if isinstance(ranks, Iterable) else [ranks])
            ]
        except TypeError:
            raise wrong from None
    if not spans or any(first > last for first, last in spans):
        raise wrong
    for first, last in spans:
        if first < 0 or last >= size:
            raise ConfigError(
                f"There is no worker {first if first < 0 else last}: "
                f"this pool has {name_ranks(range(size))}."
            )
    return sorted({rank for first, last in spans for rank in range(first, last + 1)})


def renewals_left(count: int) -> str:
    return f"{plural(count, 'renewal') if count else 'no renewal'} left"


def parse_rank(word: str | int, size: int) -> int:
    """The one worker that a log or a stack is asked of."""
    rank, *others = parse_ranks(word, size)
    if others:
        raise ConfigError("Name one worker, or none for all of them.")
    return rank
