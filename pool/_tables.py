"""Results that read well in a notebook and in a terminal. Whatever they hold is shown as text."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Any


class Text(str):
    """A string that a notebook shows as it is, without quotes."""

    def __repr__(self) -> str:
        return str(self)


@dataclass(frozen=True, repr=False)
class Table:
    title: str
    headers: Sequence[str] = ()
    rows: Sequence[Sequence[Any]] = ()
    footer: str = ""

    def _grid(self, style: str) -> str:
        from tabulate import tabulate

        return tabulate(self.rows, self.headers, style, disable_numparse=True) if self.rows else ""

    def __repr__(self) -> str:
        return "\n".join(filter(None, [self.title, self._grid("simple"), self.footer]))

    def _repr_html_(self) -> str:
        title, footer = (
            f'<p style="white-space: pre-wrap">{escape(text)}</p>' if text else ""
            for text in (self.title, self.footer)
        )
        grid = self._grid("html")
        for cell in ("td", "th"):
            grid = grid.replace(f"<{cell}>", f'<{cell} style="text-align: left">')
        # The classes keep MathJax from reading a pair of dollar signs as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{title}{grid}{footer}</div>'
