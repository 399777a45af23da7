"""The report for a notebook."""

from collections.abc import Iterable

from pool._doctor.grid import Grid, Mark
from pool._doctor.stories import Story
from pool._presenting.markup import AMBER, GREEN, GREY, QUIET, RED, page, section, text

_MARKS = {
    Mark.PASSED: ("✓", "passes", GREEN),
    Mark.LOST: ("✗ lost", "lost here", RED),
    Mark.FAULTY: ("! error", "fails, but the GPU does not need it", AMBER),
    Mark.UNKNOWN: ("?", "not known", None),
    Mark.NOT_REACHED: ("", "not reached", None),
}
_CELL = f"padding:3px 10px;border:1px solid rgba({GREY},.35);white-space:nowrap"


def as_html(stories: Iterable[Story]) -> str:
    return page(map(_story, stories))


def _story(story: Story) -> str:
    parts = [_table(story.grid)] if story.grid else []
    parts += (item.html() for item in story.items)
    if parts:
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
        f"{''.join(map(_cell, row.marks))}</tr>"
        for row in grid.rows
    )
    return (
        '<div style="overflow-x:auto"><table style="border-collapse:collapse;margin:6px 0;'
        f'color:inherit;width:auto"><thead><tr><td></td>{head}</tr></thead>'
        f"<tbody>{rows}</tbody></table></div>"
    )


def _cell(mark: Mark) -> str:
    symbol, meaning, colour = _MARKS[mark]
    tint = f";background:rgba({colour},.25)" if colour else ""
    content = f"<b>{symbol}</b>" if mark is Mark.LOST else symbol
    return f'<td title="{meaning}" style="{_CELL};text-align:center{tint}">{content}</td>'
