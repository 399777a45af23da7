"""The report for a terminal or a log."""

from collections.abc import Iterable, Iterator

from pool._doctor.findings import plain
from pool._doctor.grid import Grid
from pool._doctor.stories import Item, Story


def printable(text: str) -> str:
    """Facts come from other hosts and from files, so they must not drive the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def as_text(stories: Iterable[Story]) -> str:
    blocks = ["\n".join(map(printable, _lines(story))) for story in stories]
    return ("\n\n" if any("\n" in block for block in blocks) else "\n").join(blocks)


def _lines(story: Story) -> Iterator[str]:
    yield story.headline
    for item in story.items:
        yield from _item(item)
    if story.grid:
        yield ""
        yield from _table(story.grid)
    if story.context:
        yield f"  {story.context}"


def _item(item: Item) -> Iterator[str]:
    # Never wrapped, so that a fix can be copied in one piece.
    yield f"  {item.subject}: {item.summary} ({item.confidence}, {item.cause})"
    for number, line in enumerate(item.evidence):
        yield f"    {'' if number else 'evidence:':9} {line}"
    yield f"    fix: {plain(item.fix)}"


def _table(grid: Grid) -> Iterator[str]:
    header = ["", "", *(layer.value for layer in grid.layers)]
    rows = [[row.label, row.pci, *(mark.value for mark in row.marks)] for row in grid.rows]
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        yield "  " + "  ".join(map(str.ljust, row, widths)).rstrip()
