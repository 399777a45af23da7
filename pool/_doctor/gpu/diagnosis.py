"""Apply the rules to everything that one visit found. A pure function of the facts."""

from collections.abc import Callable
from dataclasses import dataclass

from pool._doctor.gpu.case import Case
from pool._doctor.gpu.facts import Facts, GpuSnapshot
from pool._doctor.gpu.rules import RULES


@dataclass(frozen=True)
class Diagnosis:
    workers: list[Case]
    notebook: Case | None


def diagnose(visit: GpuSnapshot, open_line: Callable[..., str] | None = None) -> Diagnosis:
    def witnesses(facts: Facts) -> list[Facts]:
        seen = visit.notebook
        return [seen] if seen and seen.surroundings.machine == facts.surroundings.machine else []

    notebook = Case(visit.notebook) if visit.notebook else None
    workers = [Case(w, witnesses(w), visit.pool, open_line) for w in visit.workers]
    hosts: dict[str, list[Case]] = {}
    cudas = [case.facts.cuda.version for case in workers if case.facts.cuda.version]
    kinds = [card.capability for case in workers for card in case.visible if card.capability]
    for case in workers:
        case.oldest_cuda, case.oldest_capability = min(cudas, default=0), min(kinds, default=0)
        case.notebook = notebook
        case.neighbours = hosts.setdefault(case.facts.host, [])
        case.neighbours.append(case)
    if notebook:
        notebook.neighbours = [case for case in workers if witnesses(case.facts)]
    for case in [notebook, *workers] if notebook else workers:
        for rule in RULES:
            # One at a time, since a rule's later findings depend on what its earlier ones claimed.
            for found in rule(case):
                case.record(found)
    return Diagnosis(workers, notebook)
