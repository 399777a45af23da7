"""The environment doctor's answer, as text, HTML and data."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from pool._environment.facts import Environment, Target, Trial
from pool._environment.findings import Finding
from pool._presenting import markup
from pool._presenting.items import Item
from pool._presenting.words import listing, paragraphs
from pool._ranks import name_ranks

SCHEMA = 1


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
        return paragraphs(map(_lines, self._stories))

    def _repr_html_(self) -> str:
        return markup.page(map(_html, self._stories))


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


def _item(found: Finding) -> Item:
    return Item(
        subject=_severity(found),
        summary=found.summary,
        cause=found.cause,
        colour=markup.RED if found.is_problem else markup.AMBER,
        fix=found.fix,
        evidence=found.evidence,
    )


def _lines(story: Story) -> Iterator[str]:
    yield story.headline
    yield from (f"  {line}" for line in story.details)
    for found in story.findings:
        yield from _item(found).lines()


def _html(story: Story) -> str:
    items = (_item(found).html() for found in story.findings)
    return markup.section(story.headline, [markup.bullets(story.details), *items])
