"""The report for a notebook.

Styles are inline and colours translucent, and text keeps the page's colour. So it follows light
and dark themes, and still reads where a viewer strips style sheets from a saved notebook.
"""

from collections.abc import Iterable
from html import escape

from pool._doctor.grid import Grid, Mark
from pool._doctor.stories import Item, Story
from pool._doctor.text import printable

_GREEN, _RED, _AMBER, _GREY = "46,160,67", "248,81,73", "210,153,34", "128,128,128"
_MARKS = {
    Mark.PASSED: ("✓", "passes", _GREEN),
    Mark.LOST: ("✗ lost", "lost here", _RED),
    Mark.FAULTY: ("! error", "fails, but the GPU does not need it", _AMBER),
    Mark.UNKNOWN: ("?", "not known", None),
    Mark.NOT_REACHED: ("", "not reached", None),
}
_CELL = f"padding:3px 10px;border:1px solid rgba({_GREY},.35);white-space:nowrap"
_QUIET = "opacity:.75"


def as_html(stories: Iterable[Story]) -> str:
    # Those two classes keep MathJax away from a dollar sign in a path.
    classes = "pool-doctor tex2jax_ignore mathjax_ignore"
    return f'<div class="{classes}" style="line-height:1.5">{"".join(map(_story, stories))}</div>'


def _text(text: str) -> str:
    return escape(printable(text))


def _story(story: Story) -> str:
    if not story.items and not story.grid:
        return f"<div>{_text(story.headline)}</div>"
    parts = [f"<div><b>{_text(story.headline)}</b></div>"]
    parts += [_table(story.grid)] if story.grid else []
    parts += map(_item, story.items)
    parts.append(f'<div style="{_QUIET};font-size:90%">{_text(story.context)}</div>')
    return f'<div style="margin-bottom:14px">{"".join(parts)}</div>'


def _table(grid: Grid) -> str:
    head = "".join(
        f'<th scope="col" style="{_CELL};text-align:center">{layer.value}</th>'
        for layer in grid.layers
    )
    rows = "".join(
        f'<tr style="background:none"><th scope="row" style="{_CELL};text-align:left">'
        f'{_text(row.label)} <span style="{_QUIET};font-weight:normal">{_text(row.pci)}</span></th>'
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


def _item(item: Item) -> str:
    evidence = "".join(f"<li>{_text(line)}</li>" for line in item.evidence)
    edge = f"border-left:3px solid rgb({_RED if item.costly else _AMBER})"
    return (
        f'<div style="{edge};padding-left:10px;margin:8px 0;overflow-wrap:anywhere">'
        f"<div><b>{_text(item.subject)}:</b> {_text(item.summary)} "
        f'<span style="{_QUIET}">({item.confidence}, {item.cause})</span></div>'
        f'<ul style="margin:2px 0;padding-left:20px">{evidence}</ul>'
        f"<div><b>Fix:</b> {_with_code(item.fix)}</div></div>"
    )


def _with_code(fix: str) -> str:
    style = f"background:rgba({_GREY},.2);color:inherit;padding:1px 4px;user-select:all"
    return "".join(
        f'<code style="{style}">{_text(part)}</code>' if place % 2 else _text(part)
        for place, part in enumerate(fix.split("`"))
    )
