"""The environment doctor's answer, as text, HTML and data."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from html import escape
from typing import Any

from pool._environment.facts import Environment, Target, Trial
from pool._environment.findings import Finding, listing
from pool._ranks import name_ranks

SCHEMA = 1
_RED, _AMBER, _GREY = "248,81,73", "210,153,34", "128,128,128"


@dataclass(frozen=True)
class Entry:
    """Processes of one host that have the same facts. The notebook's has no ranks."""

    host: str
    ranks: tuple[int, ...]
    facts: Environment | Trial
    findings: tuple[Finding, ...]


@dataclass(frozen=True)
class Story:
    headline: str
    findings: tuple[Finding, ...] = ()
    details: tuple[str, ...] = ()


def stories(entries: Iterable[Entry], says: Callable[[Entry], str]) -> list[Story]:
    """One story for all who fare alike, the worst first. `says` gives what follows their names."""
    groups: dict[tuple[str, tuple[Finding, ...]], list[Entry]] = {}
    for entry in entries:
        findings = tuple(sorted(entry.findings, key=lambda found: not found.is_problem))
        groups.setdefault((says(entry), findings), []).append(entry)
    told = [Story(f"{_subject(group)}{words}", found) for (words, found), group in groups.items()]
    return sorted(told, key=lambda story: not any(f.is_problem for f in story.findings))


def name_workers(ranks: Iterable[int], hosts: Iterable[str]) -> str:
    return f"{name_ranks(ranks, 'Worker')} on {listing(hosts)}"


def _subject(group: Sequence[Entry]) -> str:
    workers = [entry for entry in group if entry.ranks]
    if not workers:
        return f"This notebook, on {group[0].host}"
    ranks = (rank for entry in workers for rank in entry.ranks)
    names = name_workers(ranks, (entry.host for entry in workers))
    return names if len(workers) == len(group) else f"{names}, and this notebook"


class EnvironmentReport:
    """How the workers differ from the notebook, or how a module or program fares on each host."""

    def __init__(
        self,
        told: Sequence[Story],
        workers: Sequence[Entry],
        notebook: Entry | None = None,
        target: Target | None = None,
    ) -> None:
        self._stories = told
        self._workers = workers
        self._notebook = notebook
        self._target = target

    @property
    def ok(self) -> bool:
        """Whether no worker has a problem. Notes do not count."""
        return not any(found.is_problem for entry in self._workers for found in entry.findings)

    def to_dict(self) -> dict[str, Any]:
        data = {
            "schema": SCHEMA,
            "topic": "env",
            "target": self._target and asdict(self._target),
            "ok": self.ok,
            "groups": [_as_data(entry) for entry in self._workers],
            "notebook": self._notebook and _as_data(self._notebook),
        }
        return dict(json.loads(json.dumps(data)))  # a copy, with lists for tuples

    def __repr__(self) -> str:
        blocks = ["\n".join(map(_printable, _lines(story))) for story in self._stories]
        return ("\n\n" if any("\n" in block for block in blocks) else "\n").join(blocks)

    def _repr_html_(self) -> str:
        # Inline, translucent styles follow light and dark themes. The classes keep MathJax away.
        classes = "pool-doctor tex2jax_ignore mathjax_ignore"
        body = "".join(map(_story_html, self._stories))
        return f'<div class="{classes}" style="line-height:1.5;overflow-wrap:anywhere">{body}</div>'


def _as_data(entry: Entry) -> dict[str, Any]:
    findings = [
        {
            "cause": found.cause,
            "severity": _severity(found).lower(),
            "summary": found.summary,
            "evidence": found.evidence,
            "fix": found.fix,
        }
        for found in entry.findings
    ]
    facts = asdict(entry.facts)
    return {"host": entry.host, "ranks": entry.ranks, "findings": findings, "facts": facts}


def _severity(found: Finding) -> str:
    return "Problem" if found.is_problem else "Note"


def _printable(text: str) -> str:
    from pool._doctor.text import printable

    return printable(text)


def _lines(story: Story) -> Iterator[str]:
    yield story.headline
    yield from (f"  {line}" for line in story.details)
    for found in story.findings:
        yield f"  {_severity(found)}: {found.summary} ({found.cause})"
        for number, line in enumerate(found.evidence):
            yield f"    {'' if number else 'evidence:':9} {line}"
        yield f"    fix: {found.fix}"


def _html(text: str) -> str:
    return escape(_printable(text))


def _with_code(text: str) -> str:
    style = f"background:rgba({_GREY},.2);color:inherit;padding:1px 4px;user-select:all"
    return "".join(
        f'<code style="{style}">{_html(part)}</code>' if place % 2 else _html(part)
        for place, part in enumerate(text.split("`"))
    )


def _list_html(lines: Iterable[str]) -> str:
    items = "".join(f"<li>{_html(line)}</li>" for line in lines)
    return items and f'<ul style="margin:2px 0;padding-left:20px">{items}</ul>'


def _story_html(story: Story) -> str:
    if not story.findings and not story.details:
        return f"<div>{_html(story.headline)}</div>"
    findings = "".join(
        f'<div style="border-left:3px solid rgb({_RED if found.is_problem else _AMBER});'
        f'padding-left:10px;margin:8px 0"><div><b>{_severity(found)}:</b> {_html(found.summary)} '
        f'<span style="opacity:.75">({found.cause})</span></div>{_list_html(found.evidence)}'
        f"<div><b>Fix:</b> {_with_code(found.fix)}</div></div>"
        for found in story.findings
    )
    headline = f"<div><b>{_html(story.headline)}</b></div>"
    return f'<div style="margin-bottom:14px">{headline}{_list_html(story.details)}{findings}</div>'
