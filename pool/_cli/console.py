"""Printing that the commands share."""

import contextlib
import sys
from collections.abc import Iterable


def report(text: str) -> None:
    """Print progress or advice, which stays out of what a script reads."""
    with contextlib.suppress(OSError):  # the terminal has gone
        print(text, file=sys.stderr, flush=True)


def show(news: Iterable[tuple[str, list[str]]]) -> None:
    """Print lines of logs, each after its log's label."""
    for label, lines in news:
        if lines:
            print("\n".join(label + line for line in lines), flush=True)
