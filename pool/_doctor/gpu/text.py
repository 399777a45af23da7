"""The report for a terminal or a log."""

from collections.abc import Iterable, Iterator

from pool._doctor.gpu.grid import Grid
from pool._doctor.gpu.sections import Story
from pool._doctor.words import introduce, paragraphs, set_apart


def as_text(stories: Iterable[Story]) -> str:
    return paragraphs(map(_lines, stories))


def _lines(story: Story) -> Iterator[str]:
    yield story.headline
    if advice := story.advice:
        yield introduce(advice.words, advice.lines)
        yield from set_apart(advice.lines) or [""]
    for item in story.items:
        yield from item.lines()
    if story.grid:
        yield ""
        yield from _table(story.grid)
    if story.context:
        yield f"  {story.context}"


def _table(grid: Grid) -> Iterator[str]:
    header = ["", "", *(layer.value for layer in grid.layers)]
    rows = [[row.label, row.pci, *(mark.value for mark in row.marks)] for row in grid.rows]
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        yield "  " + "  ".join(map(str.ljust, row, widths)).rstrip()
