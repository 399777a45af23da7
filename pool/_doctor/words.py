"""Phrases that reports share. In a fix, code to paste stands between backquotes."""

import re
from collections.abc import Iterable

_MOST_LISTED = 8


def printable(text: str) -> str:
    """Escape control characters.

    Facts come from other hosts and from files, so they must not drive the terminal.
    """
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def plain(fix: str) -> str:
    """Take the backquotes off `%pool` lines. A magic's percent sign already marks it as code."""
    return re.sub(r"`(%pool [^`]*)`", r"\1", fix)


def paragraphs(blocks: Iterable[Iterable[str]]) -> str:
    """Join blocks of lines into one text.

    Blocks of one line each need no blank lines between them.
    """
    texts = ["\n".join(map(printable, lines)).rstrip("\n") for lines in blocks]
    texts = [re.sub(r"\n{3,}", "\n\n", text) for text in texts]
    return ("\n\n" if any("\n" in text for text in texts) else "\n").join(texts)


def listing(items: Iterable[str], most: int = _MOST_LISTED, more: str = "more") -> str:
    """Join names as `a, b and c`, or `a, b and 5 more`."""
    names = list(dict.fromkeys(items))
    if len(names) > most + 1:
        names[most:] = [f"{len(names) - most:,} {more}"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def name_hosts(names: Iterable[str]) -> str:
    return listing(names, 3, "more hosts")


def few(lines: Iterable[str], more: str = "more") -> tuple[str, ...]:
    """The first of many lines, and how many are left out."""
    kept = tuple(dict.fromkeys(lines))
    if len(kept) > _MOST_LISTED + 1:
        return (*kept[:_MOST_LISTED], f"and {len(kept) - _MOST_LISTED:,} {more}")
    return kept


def size(count: int) -> str:
    """Write a number of bytes, such as `8 MiB`."""
    from humanfriendly import format_size

    return str(format_size(count, binary=True))
