"""Results that read well in a notebook and in a terminal. Whatever they hold is shown as text."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

# Translucent, so that it suits light and dark pages.
ALERT_STYLE = "background-color:rgba(248,81,73,0.18)"
_CELL = "text-align:left;padding:3px 10px 3px 6px;white-space:pre-wrap"


class Text(str):
    """A string that a notebook shows as it is, without quotes."""

    def __repr__(self) -> str:
        return str(self)


@dataclass(frozen=True, repr=False)
class Table:
    """Rows under headings, as aligned text or as HTML."""

    title: str
    headers: Sequence[str] = ()
    rows: Sequence[Sequence[Any]] = ()
    footer: str = ""
    alerts: Collection[int] = ()  # the places of rows that need attention

    def __repr__(self) -> str:
        from tabulate import tabulate

        grid = tabulate(self.rows, self.headers, disable_numparse=True) if self.rows else ""
        return "\n".join(filter(None, [self.title, grid, self.footer]))

    def _repr_html_(self) -> str:
        weight = "bold" if self.rows else "normal"
        title, footer = (
            f'<div style="white-space:pre-wrap;font-weight:{own}">{escape(text)}</div>' * bool(text)
            for text, own in ((self.title, weight), (self.footer, "normal"))
        )
        body = "".join(
            _row("td", row, ALERT_STYLE if place in self.alerts else "")
            for place, row in enumerate(self.rows)
        )
        grid = (
            f'<table style="margin:4px 0"><thead>{_row("th", self.headers, "")}</thead>'
            f"<tbody>{body}</tbody></table>"
        )
        # The classes keep MathJax from reading a pair of dollar signs as a formula.
        content = f"{title}{grid if self.rows else ''}{footer}"
        return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'


def _row(tag: str, cells: Sequence[Any], style: str) -> str:
    texts = ("" if cell is None else escape(str(cell)) for cell in cells)
    content = "".join(f'<{tag} style="{_CELL}">{text}</{tag}>' for text in texts)
    return f'<tr style="{style}">{content}</tr>'
