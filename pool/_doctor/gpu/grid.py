"""The GPU-by-layer grid: how far each GPU gets."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum

from pool._doctor.gpu.cards import Card
from pool._doctor.gpu.case import Case, Layer
from pool._doctor.markup import AMBER, GREEN, GREY, QUIET, RED, text


class Mark(Enum):
    """How a GPU fares at a layer.

    Words, so that the grid needs neither colour nor a terminal that can show symbols.
    """

    PASSED = "ok"
    LOST = "LOST"
    UNASKED = "not asked for"
    FAULTY = "error"  # this layer fails, and the GPU gets by without it
    UNKNOWN = "-"
    NOT_REACHED = ""


_MARKS = {
    Mark.PASSED: ("✓", "passes", GREEN),
    Mark.LOST: ("✗ lost", "lost here", RED),
    Mark.UNASKED: ("not asked for", "stops here, because it was not asked for", None),
    Mark.FAULTY: ("! error", "fails, but the GPU does not need it", AMBER),
    Mark.UNKNOWN: ("?", "not known", None),
    Mark.NOT_REACHED: ("", "not reached", None),
}
_CELL = f"padding:3px 10px;border:1px solid rgba({GREY},.35);white-space:nowrap"


@dataclass(frozen=True)
class GridRow:
    """One GPU, with a mark for each layer."""

    label: str
    pci: str
    marks: tuple[Mark, ...]


@dataclass(frozen=True)
class Grid:
    """The table below a section's findings."""

    layers: tuple[Layer, ...]
    rows: tuple[GridRow, ...]

    def lines(self) -> Iterator[str]:
        header = ["", "", *(layer.value for layer in self.layers)]
        rows = [[row.label, row.pci, *(mark.value for mark in row.marks)] for row in self.rows]
        widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
        for row in (header, *rows):
            yield "  " + "  ".join(map(str.ljust, row, widths)).rstrip()

    def html(self) -> str:
        head = "".join(
            f'<th scope="col" style="{_CELL};text-align:center">{layer.value}</th>'
            for layer in self.layers
        )
        rows = "".join(
            f'<tr style="background:none"><th scope="row" style="{_CELL};text-align:left">'
            f'{text(row.label)} <span style="{QUIET};font-weight:normal">{text(row.pci)}</span>'
            f"</th>{''.join(map(_mark_html, row.marks))}</tr>"
            for row in self.rows
        )
        return (
            '<div style="overflow-x:auto"><table style="border-collapse:collapse;margin:6px 0;'
            f'color:inherit;width:auto"><thead><tr><td></td>{head}</tr></thead>'
            f"<tbody>{rows}</tbody></table></div>"
        )


def _mark_html(mark: Mark) -> str:
    symbol, meaning, colour = _MARKS[mark]
    tint = f";background:rgba({colour},.25)" if colour else ""
    content = f"<b>{symbol}</b>" if mark is Mark.LOST else symbol
    return f'<td title="{meaning}" style="{_CELL};text-align:center{tint}">{content}</td>'


def build_grid(case: Case) -> Grid:
    """Mark how far each GPU gets. Layers about which nothing is known are left out."""
    table = [_marks(case, card) for card in case.cards]
    blank = (Mark.UNKNOWN, Mark.NOT_REACHED)
    layers = tuple(
        layer
        for layer in Layer
        if layer in (Layer.CUDA, Layer.MASK) or any(marks[layer] not in blank for marks in table)
    )
    rows = (
        GridRow(card.label, card.pci or "", tuple(marks[layer] for layer in layers))
        for card, marks in zip(case.cards, table, strict=True)
    )
    return Grid(layers, tuple(rows))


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
