"""The doctor's answer, as text, HTML and data."""

import copy
import os
from collections.abc import Callable
from typing import Any

from pool._doctor.gpu import saved
from pool._doctor.gpu.case import Case
from pool._doctor.gpu.diagnosis import diagnose
from pool._doctor.gpu.facts import GpuSnapshot
from pool._doctor.gpu.findings import Fix
from pool._doctor.gpu.markup import as_html
from pool._doctor.gpu.stories import tell
from pool._doctor.gpu.text import as_text
from pool._doctor.words import introduce, plain, printable

SCHEMA = 1


class Report:
    """For each worker and each GPU of its host: can it be used, and if not, why, and what to do."""

    def __init__(self, visit: GpuSnapshot, open_line: Callable[..., str] | None = None) -> None:
        self._visit = visit
        diagnosis = diagnose(visit, open_line)
        # Nothing below refers to the pool, so a report can outlive it and be pickled.
        self._stories = tell(diagnosis)
        self._workers = [_entry(case) for case in diagnosis.workers]
        self._notebook = diagnosis.notebook and _entry(diagnosis.notebook)
        self._ok = not any(
            found.lost_at and not found.by_design
            for case in diagnosis.workers
            for found in case.findings
        )

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Report":
        """Diagnose the facts that `save` stored, on any machine."""
        return cls(saved.read(path))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Store the facts. Of the environment, only a fixed list of GPU settings is included."""
        saved.write(self._visit, path)

    @property
    def ok(self) -> bool:
        """Whether no finding costs a GPU."""
        return self._ok

    def to_dict(self) -> dict[str, Any]:
        notebook = {"notebook": self._notebook} if self._notebook else {}
        return copy.deepcopy({"schema": SCHEMA, "workers": self._workers, **notebook})

    def __repr__(self) -> str:
        return as_text(self._stories)

    def _repr_html_(self) -> str:
        return as_html(self._stories)


def _fix_text(fix: Fix) -> str:
    """The words on the first line, and the cell on the rest."""
    return "\n".join(map(printable, [plain(introduce(fix.words, fix.lines)), *fix.lines]))


def _entry(case: Case) -> dict[str, Any]:
    return {
        "rank": case.facts.rank,
        "host": case.facts.host,
        "physical": len(case.cards),
        "usable": len(case.usable),
        "findings": [
            {
                "cause": found.cause,
                "confidence": found.confidence,
                "costs_gpu": found.lost_at is not None,
                "gpus": [card.id for card in found.cards if card.number >= 0],
                "summary": found.summary,
                "evidence": list(found.evidence),
                "fix": _fix_text(found.fix),
            }
            for found in case.findings
        ],
    }
