"""One finding of a report, as its reader sees it."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from pool._doctor import markup
from pool._doctor.words import introduce, plain, set_apart


@dataclass(frozen=True, kw_only=True)
class Item:
    subject: str = ""  # such as "GPU 1" or "Note"
    summary: str
    aside: str = ""  # how sure it is
    cause: str = ""
    colour: str  # one of `markup`'s
    fix: str = ""
    cell: tuple[str, ...] = ()  # lines to paste, which carry out the fix
    # It may differ in details between workers that fare alike.
    evidence: tuple[str, ...] = field(default=(), compare=False)

    def lines(self) -> Iterator[str]:
        """Never wrapped, so that a fix can be copied in one piece."""
        yield f"  {self.subject}{': ' if self.subject else ''}{self.summary} {self._brackets()}"
        for number, line in enumerate(self.evidence):
            yield f"    {'' if number else 'evidence:':9} {line}"
        if self.fix:
            yield f"    fix: {plain(introduce(self.fix, self.cell))}"
            yield from set_apart(self.cell)

    def html(self) -> str:
        subject, summary = markup.text(self.subject), markup.text(self.summary)
        title = f"<b>{subject}:</b> {summary}" if subject else f"<b>{summary}</b>"
        words = markup.with_code(introduce(self.fix, self.cell))
        fix = words and f"<div><b>Fix:</b> {words}</div>{markup.cell(self.cell)}"
        return (
            f'<div style="border-left:3px solid rgb({self.colour});padding-left:10px;margin:8px 0">'
            f'<div>{title} <span style="{markup.QUIET}">{markup.text(self._brackets())}</span>'
            f"</div>{markup.bullets(self.evidence)}{fix}</div>"
        )

    def _brackets(self) -> str:
        return f"({', '.join(filter(None, [self.aside, self.cause]))})"
