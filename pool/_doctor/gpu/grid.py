"""The GPU-by-layer grid: how far each GPU gets."""

from dataclasses import dataclass
from enum import Enum

from pool._doctor.gpu.cards import Card
from pool._doctor.gpu.case import Case
from pool._doctor.gpu.findings import Layer


class Mark(Enum):
    """Words, so that the grid needs neither colour nor a terminal that can show symbols."""

    PASSED = "ok"
    LOST = "LOST"
    UNASKED = "not asked for"
    FAULTY = "error"  # this layer fails, and the GPU gets by without it
    UNKNOWN = "-"
    NOT_REACHED = ""


@dataclass(frozen=True)
class GridRow:
    label: str
    pci: str
    marks: tuple[Mark, ...]


@dataclass(frozen=True)
class Grid:
    layers: tuple[Layer, ...]
    rows: tuple[GridRow, ...]


def build_grid(case: Case) -> Grid:
    """Layers about which nothing is known are left out."""
    table = [_marks(case, card) for card in case.cards]
    blank = (Mark.UNKNOWN, Mark.NOT_REACHED)
    layers = tuple(
        layer
        for layer in Layer
        if layer in (Layer.CUDA, Layer.MASK) or any(marks[layer] not in blank for marks in table)
    )
    rows = (
        GridRow(label(card), card.pci or "", tuple(marks[layer] for layer in layers))
        for card, marks in zip(case.cards, table, strict=True)
    )
    return Grid(layers, tuple(rows))


def label(card: Card) -> str:
    return f"GPU {card.number} {card.name.removeprefix('NVIDIA ')}".strip()


def _marks(case: Case, card: Card) -> dict[Layer, Mark]:
    loss = case.loss(card)
    marks, reached = {}, True
    for layer, passed in _observed(case, card).items():
        if loss and loss.lost_at is layer and not loss.by_design:
            marks[layer], reached = Mark.UNASKED if loss.unasked else Mark.LOST, False
        elif not reached:
            marks[layer] = Mark.NOT_REACHED
        else:
            marks[layer] = {True: Mark.PASSED, False: Mark.FAULTY, None: Mark.UNKNOWN}[passed]
    return marks


def _observed(case: Case, card: Card) -> dict[Layer, bool | None]:
    survey = case.survey
    bound = card.reachable or card.entry or (card.bus and card.bus.driver)
    contexts = [c for c in survey.deep.contexts if c.uuid in card.uuids] if survey.deep else []
    cupy = survey.libraries.get("cupy")
    return {
        Layer.BUS: True if card.bus else None,
        Layer.DRIVER: True if bound else None,
        Layer.FILE: not card.file_error if card.file else None,
        Layer.NVML: bool(card.nvml and not card.nvml.code),
        Layer.CUDA: card.reachable,
        Layer.MASK: True,  # or else a finding says that it was lost here
        Layer.PROCESS: True if case.held else None,
        Layer.CONTEXT: not contexts[0].code if contexts else None,
        Layer.ARRAYS: bool(cupy.count) if cupy and cupy.expected and not cupy.hung else None,
    }
