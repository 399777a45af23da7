"""Arrange a diagnosis for reading: one story for all the workers that fare alike."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from pool._doctor.case import Case, name_cards
from pool._doctor.diagnosis import Diagnosis
from pool._doctor.evidence import cuda_release
from pool._doctor.findings import Finding
from pool._doctor.grid import Grid, build_grid, label
from pool._presenting.items import Item
from pool._presenting.markup import AMBER, RED
from pool._ranks import name_ranks, plural, sentence

_MOST_HOSTS = 4


@dataclass(frozen=True)
class Story:
    """With no items, the headline is all there is to say."""

    headline: str
    grid: Grid | None = None
    items: tuple[Item, ...] = ()
    context: str = ""


def tell(diagnosis: Diagnosis) -> list[Story]:
    groups: dict[object, list[Case]] = {}
    for case in diagnosis.workers:
        fate = (_predicate(case, False), _deep_check(case), _details(case))
        groups.setdefault(fate, []).append(case)
    stories = [_story(_subject(cases), cases[0], len(cases) > 1) for cases in groups.values()]
    if notebook := diagnosis.notebook:
        stories = _beside_notebook(stories, notebook, diagnosis.workers)
    return stories


def _beside_notebook(stories: list[Story], notebook: Case, workers: list[Case]) -> list[Story]:
    usable = len(notebook.usable)
    remark = f"This notebook can use {usable or 'none'}"
    if any(worker.place.machine != notebook.place.machine for worker in workers):
        remark = f"This notebook, on {notebook.facts.host}, {_predicate(notebook, False)}"
    elif not notebook.cards and not any(worker.cards for worker in workers):
        remark = ""
    first, *others = stories
    headline = f"{first.headline} {remark}." if remark else first.headline
    stories = [replace(first, headline=headline), *others]

    own = _story("This notebook", notebook, False)
    told = {(item.subject, item.cause) for story in stories for item in story.items}
    news = tuple(item for item in own.items if (item.subject, item.cause) not in told)
    grid = build_grid(notebook)
    compared = [story.grid for story in stories if story.grid]
    if news or (grid.rows and compared and grid not in compared):
        stories.append(Story(own.headline, grid if grid.rows else None, news, _context(notebook)))
    return stories


def _story(subject: str, case: Case, several: bool) -> Story:
    grid, items = _details(case)
    headline = f"{subject} {_predicate(case, several)}.{_deep_check(case)}"
    if case.pool_has_own_job and not case.cards and not items:
        headline += " To get one, open the pool with --gpus-per-node 1."
    return Story(headline, grid, items, _context(case) if items else "")


def _details(case: Case) -> tuple[Grid | None, tuple[Item, ...]]:
    shown = [f for f in case.findings if not f.by_design and f.cause != "no-gpu-on-host"]
    items = tuple(map(_item, shown))
    return (build_grid(case) if items and case.cards else None), items


def _item(found: Finding) -> Item:
    cards = found.cards
    subject = label(cards[0]) if len(cards) == 1 and cards[0].number >= 0 else name_cards(cards)
    return Item(
        subject=sentence(subject) if found.lost_at else "Note",
        summary=found.summary,
        aside=found.confidence,
        cause=found.cause,
        colour=RED if found.lost_at else AMBER,
        fix=found.fix,
        evidence=found.evidence,
    )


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
