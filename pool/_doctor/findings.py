"""What a rule concludes."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum

from pool._doctor.cards import Card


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
class Finding:
    cause: str
    summary: str
    evidence: tuple[str, ...]
    fix: str  # code to paste stands between backquotes
    confirmed: bool
    cards: tuple[Card, ...] = ()
    lost_at: Layer | None = None  # None for a remark, which costs no GPU
    by_design: bool = False  # the pool gave these GPUs to other workers

    @property
    def confidence(self) -> str:
        return "confirmed" if self.confirmed else "likely"


def finding(
    cause: str,
    summary: str,
    *evidence: str | None,
    fix: str,
    confirmed: object = False,
    cards: Iterable[Card] = (),
    lost_at: Layer | None = None,
    by_design: bool = False,
) -> Finding:
    """Evidence that is None or empty is left out."""
    kept = tuple(dict.fromkeys(filter(None, evidence)))
    return Finding(cause, summary, kept, fix, bool(confirmed), tuple(cards), lost_at, by_design)
