"""Gather the facts from a pool's workers, or from this process, and make the report.

Workers of one host that would find the same files share one list of packages and one trial.
"""

import os
import socket
from collections.abc import Iterable, Sequence
from dataclasses import replace

from pool._client.worker_group import WorkerGroup
from pool._common.ranks import group_ranks
from pool._doctor.environment import report, rules
from pool._doctor.environment.collect import targets
from pool._doctor.environment.collect.describe import describe, fingerprint, sample_files
from pool._doctor.environment.collect.packages import imported, requirements
from pool._doctor.environment.collect.trial import Attempt, find_libraries, try_target
from pool._doctor.environment.facts import Environment, Target, Trial
from pool._doctor.environment.report import EnvironmentReport, HostEntry
from pool._doctor.environment.rules import differences
from pool._gpu.runner import patience

# A first import of a large package from a network disk can take most of this.
_TRIAL_SECONDS = 60


def examine_pool(worker_group: WorkerGroup, target: str | None = None) -> EnvironmentReport:
    """Compare the workers with this process, or try `target` on each host and here."""
    readings = None if target is None else targets.readings(target)
    ranks = sorted(worker_group.facts)
    keys = dict(zip(ranks, worker_group.call(fingerprint, (), ranks), strict=True))
    groups = list(group_ranks(ranks, lambda r: (worker_group.facts[r].host, keys[r])).values())
    if readings is None:
        return _compare(worker_group, groups)
    return _try(worker_group, groups, readings)


def examine_here(target: str | None = None) -> EnvironmentReport:
    """Describe this process, or try `target` as it would."""
    host = socket.gethostname()
    if target is None:
        own = describe()
        entry = HostEntry(host, (), own, tuple(differences.inspect(own)))
        return EnvironmentReport([report.own_section(entry, None)], [entry])
    readings = targets.readings(target)
    chosen = targets.choose(readings, targets.which_exist(readings))
    trial = _with_nearby(try_target(chosen, patience(_TRIAL_SECONDS)), ())
    entry = HostEntry(host, (), trial, tuple(rules.diagnose(chosen, trial, None)))
    return EnvironmentReport([report.own_section(entry, chosen)], [entry], target=chosen)


def _compare(worker_group: WorkerGroup, groups: list[list[int]]) -> EnvironmentReport:
    ranks, files, hosts = sorted(worker_group.facts), sample_files(), worker_group.hosts
    own = describe()
    lists = worker_group.call(describe, (), [group[0] for group in groups])
    if any(own.packages.keys() - full.packages.keys() for full in lists):
        own = replace(own, imported=tuple(sorted({*own.imported, *imported()})))
    workers: dict[int, Environment] = dict(
        zip(ranks, worker_group.call(describe, (own.folder, files, False), ranks), strict=True)
    )
    for group, full in zip(groups, lists, strict=True):
        for rank in group:
            absent = [name for name in workers[rank].absent_files if os.path.lexists(name)]
            workers[rank] = replace(
                workers[rank],
                packages=full.packages,
                imported=full.imported,
                from_source=full.from_source,
                absent_files=tuple(absent),
            )

    entries = []
    for group in groups:
        host = hosts[group[0]]
        neighbours = [workers[rank] for rank in ranks if hosts[rank] == host]
        while group:
            facts = workers[group[0]]
            same = [rank for rank in group if workers[rank] == facts]
            group = sorted(set(group) - set(same))
            findings = differences.compare(facts, own, neighbours, worker_group.options)
            entries.append(HostEntry(host, tuple(same), facts, tuple(findings)))

    notebook = HostEntry(socket.gethostname(), (), own, tuple(differences.inspect(own)))
    return EnvironmentReport(report.comparison_sections(entries, notebook), entries, notebook)


def _try(
    worker_group: WorkerGroup, groups: list[list[int]], readings: list[Target]
) -> EnvironmentReport:
    hosts, leaders = worker_group.hosts, [group[0] for group in groups]
    existing = [
        targets.which_exist(readings),
        *worker_group.call(targets.which_exist, (readings,), leaders),
    ]
    target = targets.choose(readings, [reading for found in existing for reading in found])
    seconds = patience(_TRIAL_SECONDS)
    with Attempt(target, seconds) as attempt:
        trials: list[Trial] = worker_group.call(try_target, (target, seconds), leaders)
        own = attempt.finish()

    # Where the library is for those who have it is the best guess for those who do not.
    hints = sorted(
        {os.path.dirname(path) for trial in (own, *trials) for path in trial.libraries}
        | {*own.library_path}
    )
    if missing := _missing(trials):
        found = worker_group.call(find_libraries, (missing, hints), leaders)
        trials = [replace(t, nearby=nearby) for t, nearby in zip(trials, found, strict=True)]
    if modules := {trial.missing_module for trial in trials} - {""}:
        own = replace(own, requirements=requirements(modules))
    entries = [
        HostEntry(hosts[group[0]], tuple(group), t, tuple(rules.diagnose(target, t, own)))
        for group, t in zip(groups, trials, strict=True)
    ]
    own = _with_nearby(own, hints)
    notebook = HostEntry(socket.gethostname(), (), own, tuple(rules.diagnose(target, own, None)))
    sections = report.trial_sections(target, [*entries, notebook])
    return EnvironmentReport(sections, entries, notebook, target)


def _missing(trials: Sequence[Trial]) -> list[str]:
    return sorted({need.name for trial in trials for need in trial.unmet.libraries})


def _with_nearby(trial: Trial, hints: Iterable[str]) -> Trial:
    return replace(trial, nearby=find_libraries(_missing([trial]), hints))
