"""The environment doctor's answer, as text, HTML and data."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from pool._doctor import markup
from pool._doctor.environment.facts import Target
from pool._doctor.environment.findings import Finding
from pool._doctor.environment.stories import HostEntry, Story
from pool._doctor.items import Item
from pool._doctor.words import paragraphs

SCHEMA = 1


class EnvironmentReport:
    """How the workers differ from the notebook, or how a module or program fares on each host."""

    def __init__(
        self,
        told: Sequence[Story],
        workers: Sequence[HostEntry],
        notebook: HostEntry | None = None,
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


def _as_data(entry: HostEntry) -> dict[str, Any]:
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
