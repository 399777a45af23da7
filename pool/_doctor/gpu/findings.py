"""What a rule concludes."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import Enum

from pool._doctor.gpu.cards import Card


class Layer(Enum):
    """A GPU must pass each of these in turn. The values head the report's columns."""

    BUS = "bus"
    DRIVER = "driver"
    FILE = "device file"
    NVML = "NVML"
    CUDA = "CUDA"
    MASK = "mask"
    PROCESS = "process"
    CONTEXT = "context"
    ARRAYS = "CuPy"


@dataclass(frozen=True)
class Fix:
    """What to do. Adding text to either side extends the words, and keeps the lines."""

    words: str  # code stands between backquotes
    lines: tuple[str, ...] = ()  # a cell that does it

    def __add__(self, after: str) -> "Fix":
        return replace(self, words=self.words + after)

    def __radd__(self, before: str) -> "Fix":
        return replace(self, words=before + self.words)


@dataclass(frozen=True)
class Finding:
    cause: str
    summary: str
    evidence: tuple[str, ...]
    fix: Fix
    confirmed: bool
    cards: tuple[Card, ...] = ()
    lost_at: Layer | None = None  # None for a remark, which costs no GPU
    by_design: bool = False  # the pool gave these GPUs to other workers
    unasked: bool = False  # nothing is broken: nobody asked for these GPUs

    @property
    def confidence(self) -> str:
        return "confirmed" if self.confirmed else "likely"


def finding(
    cause: str,
    summary: str,
    *evidence: str | None,
    fix: Fix | str,
    confirmed: object = False,
    cards: Iterable[Card] = (),
    lost_at: Layer | None = None,
    by_design: bool = False,
    unasked: bool = False,
) -> Finding:
    """Evidence that is None or empty is left out."""
    kept = tuple(dict.fromkeys(filter(None, evidence)))
    fix = Fix(fix) if isinstance(fix, str) else fix
    return Finding(
        cause, summary, kept, fix, bool(confirmed), tuple(cards), lost_at, by_design, unasked
    )
