"""Pieces of HTML for a notebook.

Styles are inline and colours translucent, and text keeps the page's colour. So it follows light
and dark themes, and still reads where a viewer strips style sheets from a saved notebook.
"""

from collections.abc import Iterable, Sequence
from html import escape

from pool._doctor.words import printable

GREEN, RED, AMBER, GREY = "46,160,67", "248,81,73", "210,153,34", "128,128,128"
QUIET = "opacity:.75"


def text(words: str) -> str:
    """Escape words for HTML, so that what a worker said stays text."""
    return escape(printable(words))


def page(parts: Iterable[str]) -> str:
    """Wrap the parts of a whole report."""
    # Those two classes keep MathJax away from a dollar sign in a path.
    classes = "pool-doctor tex2jax_ignore mathjax_ignore"
    style = "line-height:1.5;overflow-wrap:anywhere"
    return f'<div class="{classes}" style="{style}">{"".join(parts)}</div>'


def with_code(words: str) -> str:
    """Escape words, and show what stands between backquotes as code."""
    style = f"background:rgba({GREY},.2);color:inherit;padding:1px 4px;user-select:all"
    style += ";display:inline-block"  # so that a command is not broken between lines
    return "".join(
        f'<code style="{style}">{text(part)}</code>' if place % 2 else text(part)
        for place, part in enumerate(words.split("`"))
    )


def cell(lines: Iterable[str]) -> str:
    """Show lines to paste. One click selects them all."""
    style = f"background:rgba({GREY},.2);color:inherit;padding:6px 10px;margin:4px 0"
    style += ";white-space:pre-wrap;user-select:all"
    code = "\n".join(map(text, lines))
    return code and f'<pre style="{style}">{code}</pre>'


def line(words: str, *, bold: bool = False) -> str:
    return f"<div><b>{text(words)}</b></div>" if bold else f"<div>{text(words)}</div>"


def bullets(lines: Iterable[str]) -> str:
    items = "".join(f"<li>{text(words)}</li>" for words in lines)
    return items and f'<ul style="margin:2px 0;padding-left:20px">{items}</ul>'


def table(caption: str, headers: Sequence[str], rows: Iterable[Sequence[str]], align: str) -> str:
    style = f"padding:1px 10px;text-align:{align};border-bottom:1px solid rgba({GREY},.25)"
    head = "".join(f'<th scope="col" style="{style}">{text(cell)}</th>' for cell in headers)
    body = "".join(
        '<tr style="background:none">'
        + "".join(f'<td style="{style}">{text(cell)}</td>' for cell in row)
        + "</tr>"
        for row in rows
    )
    above = "caption-side:top;text-align:left;color:inherit;white-space:nowrap"
    title = f'<caption style="{above}">{text(caption)}</caption>'
    return (
        '<table style="border-collapse:collapse;margin:6px 0;color:inherit;width:auto;'
        f'font-size:12px;table-layout:auto;overflow-wrap:normal">{title if caption else ""}'
        f"<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
    )
