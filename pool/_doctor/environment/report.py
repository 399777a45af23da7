"""The environment doctor's report, with one section for all the processes that fare alike."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from pool._common.ranks import name_ranks, plural
from pool._doctor.environment.collect.packages import CORE
from pool._doctor.environment.facts import Environment, Target, Trial
from pool._doctor.environment.rules import differences
from pool._doctor.finding import Finding
from pool._doctor.report import BaseReport, Section
from pool._doctor.words import listing

SCHEMA = 1


_VERBS = {"module": "imported", "library": "loaded", "program": "started"}


@dataclass(frozen=True)
class HostEntry:
    """Processes of one host that have the same facts. The notebook's has no ranks."""

    host: str
    ranks: tuple[int, ...]
    facts: Environment | Trial
    findings: tuple[Finding, ...]


class EnvironmentReport(BaseReport):
    """How the workers differ from the notebook, or how a module or program fares on each host."""

    def __init__(
        self,
        sections: Sequence[Section],
        workers: Sequence[HostEntry],
        notebook: HostEntry | None = None,
        target: Target | None = None,
    ) -> None:
        super().__init__(sections)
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


def _as_data(entry: HostEntry) -> dict[str, Any]:
    findings = [
        {
            "cause": found.cause,
            "severity": found.severity.name.lower(),
            "summary": found.summary,
            "evidence": found.evidence,
            "fix": found.fix.words,
        }
        for found in entry.findings
    ]
    facts = asdict(entry.facts)
    return {"host": entry.host, "ranks": entry.ranks, "findings": findings, "facts": facts}


def comparison_sections(workers: Iterable[HostEntry], notebook: HostEntry) -> list[Section]:
    """Arrange how the workers differ from the notebook, then its own findings."""
    own = _grouped([notebook], lambda _: ":") if notebook.findings else []
    return _grouped(workers, _likeness) + own


def trial_sections(target: Target, entries: Iterable[HostEntry]) -> list[Section]:
    """Arrange how a target fared on each host."""
    return _grouped(entries, lambda entry: _verdict(target, entry))


def own_section(entry: HostEntry, target: Target | None) -> Section:
    """Describe this process, or how a target fared in it."""
    subject = f"This process on {entry.host}"
    if target is not None:
        return Section(f"{subject}{_verdict(target, entry)}", entry.findings)
    assert isinstance(entry.facts, Environment)
    return Section(f"{subject}:", entry.findings, _details(entry.facts))


def _grouped(entries: Iterable[HostEntry], says: Callable[[HostEntry], str]) -> list[Section]:
    """Group all who fare alike, the worst first. `says` gives what follows their names."""
    groups: dict[tuple[str, tuple[Finding, ...]], list[HostEntry]] = {}
    for entry in entries:
        findings = tuple(sorted(entry.findings, key=lambda found: not found.is_problem))
        groups.setdefault((says(entry), findings), []).append(entry)
    sections = [
        Section(f"{_subject(group)}{words}", found) for (words, found), group in groups.items()
    ]
    return sorted(sections, key=lambda section: not any(f.is_problem for f in section.findings))


def name_workers(ranks: Iterable[int], hosts: Iterable[str]) -> str:
    return f"{name_ranks(ranks, 'Worker')} on {listing(hosts)}"


def _subject(group: Sequence[HostEntry]) -> str:
    workers = [entry for entry in group if entry.ranks]
    if not workers:
        return f"This notebook, on {group[0].host}"
    ranks = (rank for entry in workers for rank in entry.ranks)
    names = name_workers(ranks, (entry.host for entry in workers))
    return names if len(workers) == len(group) else f"{names}, and this notebook"


def _likeness(entry: HostEntry) -> str:
    facts = entry.facts
    assert isinstance(facts, Environment)
    if entry.findings:
        return f": {plural(len(entry.findings), 'difference')} from this notebook."
    threads = plural(differences.thread_count(facts), "thread")
    return (
        f": the same Python {facts.python}, {plural(len(facts.packages), 'package')} and folder as "
        f"this notebook, no lower limits, and {threads} each."
    )


def _details(own: Environment) -> tuple[str, ...]:
    versions = own.packages | own.loaded
    core = ", ".join(f"{name} {versions[name]}" for name in CORE if name in versions)
    settings = ", ".join(f"{name}={value}" for name, value in own.threads.items())
    limits = [
        f"{name.replace('_', ' ')} {differences.show_limit(name, value)}"
        for name, value in own.limits.items()
        if value is not None
    ]
    return (
        f"Python {own.python} at {own.executable}",
        f"System: {own.system}" + (f", glibc {own.glibc}" if own.glibc else ""),
        f"{plural(len(own.packages), 'package')}, with {core}",
        f"Folder: {own.folder or 'deleted'}" + ("" if own.writable else " (read-only)"),
        f"CPUs: {len(own.cpus)} of {own.host_cpus}; {settings or 'no thread variable is set'}",
        f"Limits: {listing(limits, len(limits)) or 'none'}",
    )


def _verdict(target: Target, entry: HostEntry) -> str:
    assert isinstance(entry.facts, Trial)
    if any(found.is_problem for found in entry.findings):
        return f": {target.name} fails."
    name = " ".join(filter(None, [target.name, entry.facts.version]))
    return f": the {target.kind} {name} can be {_VERBS[target.kind]}."
