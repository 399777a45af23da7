"""Sets of ranks as people write them: `0,2-3`."""

import re
from collections.abc import Iterable
from itertools import groupby
from operator import index

from pool._errors import ConfigError


def format_ranks(ranks: Iterable[int]) -> str:
    """`[0, 2, 3]` becomes `0,2-3`."""
    runs = groupby(enumerate(sorted(set(ranks))), key=lambda pair: pair[1] - pair[0])
    spans = ([rank for _, rank in run] for _, run in runs)
    return ",".join(str(s[0]) if len(s) == 1 else f"{s[0]}-{s[-1]}" for s in spans)


def name_ranks(ranks: Iterable[int], noun: str = "worker") -> str:
    """`worker 3` or `workers 0-7`."""
    unique = set(ranks)
    return f"{noun}{'' if len(unique) == 1 else 's'} {format_ranks(unique)}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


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
