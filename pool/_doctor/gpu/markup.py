"""The report for a notebook."""

from collections.abc import Iterable

from pool._doctor.gpu.grid import Grid, Mark
from pool._doctor.gpu.sections import Story
from pool._doctor.markup import AMBER, GREEN, GREY, QUIET, RED, cell, page, section, text, with_code
from pool._doctor.words import introduce

_MARKS = {
    Mark.PASSED: ("✓", "passes", GREEN),
    Mark.LOST: ("✗ lost", "lost here", RED),
    Mark.UNASKED: ("not asked for", "stops here, because it was not asked for", None),
    Mark.FAULTY: ("! error", "fails, but the GPU does not need it", AMBER),
    Mark.UNKNOWN: ("?", "not known", None),
    Mark.NOT_REACHED: ("", "not reached", None),
}
_CELL = f"padding:3px 10px;border:1px solid rgba({GREY},.35);white-space:nowrap"


def as_html(stories: Iterable[Story]) -> str:
    return page(map(_story, stories))


def _story(story: Story) -> str:
    parts = []
    if advice := story.advice:
        words = with_code(introduce(advice.words, advice.lines))
        parts.append(f"<div>{words}</div>{cell(advice.lines)}")
    parts += (item.html() for item in story.items)
    if story.grid:
        parts.append(_table(story.grid))
    if story.context:
        parts.append(f'<div style="{QUIET};font-size:90%">{text(story.context)}</div>')
    return section(story.headline, parts)


def _table(grid: Grid) -> str:
    head = "".join(
        f'<th scope="col" style="{_CELL};text-align:center">{layer.value}</th>'
        for layer in grid.layers
    )
    rows = "".join(
        f'<tr style="background:none"><th scope="row" style="{_CELL};text-align:left">'
        f'{text(row.label)} <span style="{QUIET};font-weight:normal">{text(row.pci)}</span></th>'
        f"{''.join(map(_mark, row.marks))}</tr>"
        for row in grid.rows
    )
    return (
        '<div style="overflow-x:auto"><table style="border-collapse:collapse;margin:6px 0;'
        f'color:inherit;width:auto"><thead><tr><td></td>{head}</tr></thead>'
        f"<tbody>{rows}</tbody></table></div>"
    )


def _mark(mark: Mark) -> str:
    symbol, meaning, colour = _MARKS[mark]
    tint = f";background:rgba({colour},.25)" if colour else ""
    content = f"<b>{symbol}</b>" if mark is Mark.LOST else symbol
    return f'<td title="{meaning}" style="{_CELL};text-align:center{tint}">{content}</td>'
