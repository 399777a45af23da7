"""The report of any doctor: sections of findings, shown as text or as HTML."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from pool._doctor import markup
from pool._doctor.finding import Finding, Fix, Severity
from pool._doctor.words import paragraphs, plain

_SUBJECTS = {Severity.PROBLEM: "Problem", Severity.NOTE: "Note"}
_COLOURS = {
    Severity.PROBLEM: markup.RED,
    Severity.NOTE: markup.AMBER,
    Severity.NEUTRAL: markup.GREY,
    Severity.GOOD: markup.GREEN,
}


class ExtraTable(Protocol):
    """A doctor's own table, which follows the findings."""

    def lines(self) -> Iterable[str]: ...
    def html(self) -> str: ...


@dataclass(frozen=True)
class Section:
    """What there is to say of some processes that fare alike. The headline may be all."""

    headline: str
    findings: tuple[Finding, ...] = ()
    details: tuple[str, ...] = ()  # facts, below the headline
    advice: Fix | None = None  # how to get more, where nothing is broken
    table: ExtraTable | None = None
    footer: str = ""
    fills_page: bool = False  # it is the whole report, so each finding is a paragraph


class BaseReport:
    """Shows a doctor's sections. Each doctor's subclass adds `ok` and `to_dict`.

    Nothing that it keeps may refer to the pool, so that a report can outlive it and be pickled.
    """

    def __init__(self, sections: Sequence[Section]) -> None:
        self._sections = sections

    def __repr__(self) -> str:
        return paragraphs(map(_section_lines, self._sections))

    def _repr_html_(self) -> str:
        return markup.page(map(_section_html, self._sections))


def _section_lines(section: Section) -> Iterator[str]:
    """Yield its text, never wrapped, so that a fix can be copied in one piece."""
    yield section.headline
    yield from (f"  {line}" for line in section.details)
    if section.advice:
        yield section.advice.introduction
        yield from _set_apart(section.advice.lines) or [""]
    for found in section.findings:
        if section.fills_page:
            yield ""
        subject = _subject(found)
        yield f"  {subject}{': ' if subject else ''}{found.summary} {_brackets(found)}"
        for number, line in enumerate(found.evidence):
            yield f"    {'' if number else 'evidence:':9} {line}"
        if found.fix.words:
            yield f"    fix: {plain(found.fix.introduction)}"
            yield from _set_apart(found.fix.lines)
    if section.table:
        yield from ("", *section.table.lines())
    if section.footer:
        yield f"  {section.footer}"


def _set_apart(cell: Sequence[str]) -> list[str]:
    """Put a cell's lines between blank ones. An indent would be copied too, and break the cell."""
    return ["", *cell, ""] if cell else []


def _section_html(section: Section) -> str:
    footer = markup.text(section.footer)
    body = [
        _fix_html("", section.advice) if section.advice else "",
        *map(_finding_html, section.findings),
        section.table.html() if section.table else "",
        footer and f'<div style="{markup.QUIET};font-size:90%">{footer}</div>',
    ]
    headline = markup.line(section.headline, bold=True)
    if section.fills_page:
        return "".join([headline, *map(markup.line, section.details), *body])
    if below := "".join([markup.bullets(section.details), *body]):
        return f'<div style="margin-bottom:14px">{headline}{below}</div>'
    return markup.line(section.headline)  # with nothing below it, a headline is one calm line


def _finding_html(found: Finding) -> str:
    subject, summary = markup.text(_subject(found)), markup.text(found.summary)
    title = f"<b>{subject}:</b> {summary}" if subject else f"<b>{summary}</b>"
    fix = found.fix.words and _fix_html("<b>Fix:</b> ", found.fix)
    colour = _COLOURS[found.severity]
    return (
        f'<div style="border-left:3px solid rgb({colour});padding-left:10px;margin:8px 0">'
        f'<div>{title} <span style="{markup.QUIET}">{markup.text(_brackets(found))}</span>'
        f"</div>{markup.bullets(found.evidence)}{fix}</div>"
    )


def _fix_html(label: str, fix: Fix) -> str:
    return f"<div>{label}{markup.with_code(fix.introduction)}</div>{markup.cell(fix.lines)}"


def _subject(found: Finding) -> str:
    return found.subject or _SUBJECTS.get(found.severity, "")


def _brackets(found: Finding) -> str:
    aside = "; ".join(filter(None, [found.confidence, found.extent]))
    return f"({', '.join(filter(None, [aside, found.cause]))})"
