"""Arrange a diagnosis for reading: one section for all the workers that fare alike."""

from collections.abc import Iterable
from dataclasses import replace

from pool._common.ranks import name_ranks, plural, sentence
from pool._doctor.finding import Fix
from pool._doctor.gpu.case import Case, GpuFinding, name_cards
from pool._doctor.gpu.evidence import cuda_release
from pool._doctor.gpu.grid import Grid, build_grid
from pool._doctor.gpu.rules import Diagnosis
from pool._doctor.report import Section

_MOST_HOSTS = 4


def group_findings(diagnosis: Diagnosis) -> list[Section]:
    """Give a section to each group of workers, and to the notebook if it fares otherwise."""
    groups: dict[object, list[Case]] = {}
    for case in diagnosis.workers:
        fate = (_grant(case), _predicate(case, False), _deep_check(case), _details(case))
        groups.setdefault(fate, []).append(case)
    sections = [_section(_subject(cases), cases[0], len(cases) > 1) for cases in groups.values()]
    if notebook := diagnosis.notebook:
        sections = _beside_notebook(sections, notebook, diagnosis.workers)
    return sections


def _beside_notebook(sections: list[Section], notebook: Case, workers: list[Case]) -> list[Section]:
    usable = len(notebook.usable)
    remark = f"This notebook can use {usable or 'none'}"
    if any(worker.place.machine != notebook.place.machine for worker in workers):
        remark = f"This notebook, on {notebook.facts.host}, {_predicate(notebook, False)}"
    elif not notebook.cards and not any(worker.cards for worker in workers):
        remark = ""
    first, *others = sections
    headline = f"{first.headline} {remark}." if remark else first.headline
    sections = [replace(first, headline=headline), *others]

    own = _section("This notebook", notebook, False)
    shown = {(found.subject, found.cause) for section in sections for found in section.findings}
    news = tuple(found for found in own.findings if (found.subject, found.cause) not in shown)
    grid = build_grid(notebook)
    compared = [section.table for section in sections if section.table and not section.advice]
    if news or (grid.rows and compared and grid not in compared):
        table = grid if grid.rows else None
        sections.append(Section(own.headline, news, table=table, footer=_context(notebook)))
    return sections


def _section(subject: str, case: Case, several: bool) -> Section:
    grid, findings, advice = _details(case)
    headline = f"{_grant(case)}{subject} {_predicate(case, several)}.{_deep_check(case)}"
    footer = _context(case) if findings else ""
    return Section(headline, findings, advice=advice, table=grid, footer=footer)


def _unasked(case: Case) -> list[GpuFinding]:
    """The findings about GPUs that nobody asked for, unless another GPU is really lost."""
    return case.losses if all(found.unasked for found in case.losses) else []


def _grant(case: Case) -> str:
    """What was asked for and granted, where that alone is why GPUs are out of reach."""
    if not (unasked := _unasked(case)):
        return ""
    pool, job, usable = case.pool, case.job, len(case.usable)
    have = f"and have {'it' if usable == 1 else 'them'}" if usable else "and have none"
    if pool and pool.gpus_per_worker == usable:
        return f"You asked for {plural(usable, 'GPU')} per worker {have}. "
    if pool and pool.gpus_per_node == usable and pool.scheduler != "local":
        return f"You asked for {plural(usable, 'GPU')} per node {have}. "
    if case.pool_has_own_job and not usable and case.gpus_asked is None:
        return f"You asked for no GPU, so {job} was granted none. "
    return f"{sentence(unasked[0].summary)}. "


def _details(case: Case) -> tuple[Grid | None, tuple[GpuFinding, ...], Fix | None]:
    shown = [f for f in case.findings if not f.by_design and f.cause != "no-gpu-on-host"]
    leading = _unasked(case)
    if case.pool_has_own_job and not case.cards and not shown:
        leading = [found for found in case.findings if found.cause == "no-gpu-on-host"]
    fix = leading[0].fix if leading else None
    # What is broken comes before what was merely not asked for.
    shown.sort(key=lambda found: not found.lost_at or found.unasked)
    findings = tuple(replace(found, fix=Fix()) if found.fix == fix else found for found in shown)
    advice = fix and replace(fix, words=f"{sentence(fix.words)}.")
    about_gpus = any(found.cause != "array-library-missing" for found in shown)
    return (build_grid(case) if about_gpus and case.cards else None), findings, advice


def _subject(cases: list[Case]) -> str:
    hosts = list(dict.fromkeys(case.facts.host for case in cases))
    where = ", ".join(hosts) if len(hosts) <= _MOST_HOSTS else f"{len(hosts)} hosts"
    ranks = [case.facts.rank for case in cases if case.facts.rank is not None]
    return f"{name_ranks(ranks, 'Worker') if ranks else 'This process'} on {where}"


def _predicate(case: Case, several: bool) -> str:
    usable, physical = len(case.usable), len(case.cards)
    if not physical:
        if any(found.lost_at for found in case.findings):
            return "can use no GPU, and could not count the host's"
        return f"{'have' if several else 'has'} no GPU to use: the host has no NVIDIA GPU"
    text = f"can use {usable} of {plural(physical, 'GPU')}"
    counted = any(card.bus or card.entry for card in case.cards) or case.in_nvml_order
    if not counted:
        text = f"can use {usable} of at least {plural(physical, 'GPU')}"
    if any(found.by_design for found in case.findings):
        text += " each, as --gpus-per-worker asks"
    listed = len(case.held or case.visible)
    return text + (f" (CUDA lists {listed})" if listed > usable else "")


def _deep_check(case: Case) -> str:
    deep = case.survey.deep
    if not deep or deep.trouble or not case.usable:
        return ""
    tried = {context.uuid for context in deep.contexts}
    if spared := [card for card in case.usable if not tried & set(card.uuids)]:
        why = f"{case.job} was not clearly granted" if case.job else "the deep check did not reach"
        return f" No context was tried on {name_cards(spared)}, which {why}."
    return " Each of those takes a context."


def _context(case: Case) -> str:
    """Who hosts the process, and what the APIs without a column in the grid say."""
    windows, survey = case.survey.windows, case.survey
    hosts = [
        case.job,
        case.place.container and f"a container ({case.place.container})",
        not case.job and case.service and f"the service {case.service}",
        case.place.jupyterhub and "JupyterHub",
        windows and (windows.session == 0 or windows.desktop is False) and "a Windows service",
        case.place.wsl and "WSL",
    ]
    version, driver = survey.unmasked.version, survey.nvml.driver or survey.kernel.version
    models = [f"GPU {c.number} {c.nvml.model}" for c in case.cards if c.nvml and c.nvml.model]
    devices = [device.name for vendor in survey.opencl.vendors for device in vendor.devices]
    parts = [
        f"Runs in {_join(hosts) or 'a login session'}",
        driver and f"driver {driver}",
        version and f"CUDA {cuda_release(version)}",
        _join(models),
        devices and f"OpenCL lists {_join(devices)}",
        *(
            f"Direct3D {v} {'works' if api.works else 'fails'}"
            for v, api in survey.direct3d.items()
        ),
    ]
    return _join(parts, "; ") + "."


def _join(parts: Iterable[object], separator: str = ", ") -> str:
    return separator.join(str(part) for part in parts if part)
