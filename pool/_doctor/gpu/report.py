"""The GPU doctor's report, and the file of facts that can be diagnosed somewhere else."""

import copy
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from pool._common.errors import ConfigError
from pool._doctor.gpu.case import Case
from pool._doctor.gpu.facts import GpuSnapshot
from pool._doctor.gpu.rules import diagnose
from pool._doctor.gpu.sections import group_findings
from pool._doctor.report import BaseReport
from pool._doctor.words import printable

SCHEMA = 1


_KIND, _VERSION = "pool-doctor-facts", 1
_LARGEST = 256 << 20


class Report(BaseReport):
    """For each worker and each GPU of its host: can it be used, and if not, why, and what to do."""

    def __init__(self, snapshot: GpuSnapshot, open_line: Callable[..., str] | None = None) -> None:
        self._snapshot = snapshot
        diagnosis = diagnose(snapshot, open_line)
        super().__init__(group_findings(diagnosis))
        self._workers = [_entry(case) for case in diagnosis.workers]
        self._notebook = diagnosis.notebook and _entry(diagnosis.notebook)
        self._ok = not any(case.losses for case in diagnosis.workers)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Report":
        """Diagnose the facts that `save` stored, on any machine."""
        return cls(read_facts(path))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Store the facts. Of the environment, only a fixed list of GPU settings is included."""
        write_facts(self._snapshot, path)

    @property
    def ok(self) -> bool:
        """Whether no finding costs a GPU."""
        return self._ok

    def to_dict(self) -> dict[str, Any]:
        notebook = {"notebook": self._notebook} if self._notebook else {}
        return copy.deepcopy({"schema": SCHEMA, "workers": self._workers, **notebook})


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
                "fix": "\n".join(map(printable, found.fix.plain_lines())),
            }
            for found in case.findings
        ],
    }


def write_facts(snapshot: GpuSnapshot, path: str | os.PathLike[str]) -> None:
    """Save a snapshot as JSON."""
    document = {"kind": _KIND, "version": _VERSION, "facts": msgspec.to_builtins(snapshot)}
    try:
        Path(path).expanduser().write_text(json.dumps(document, indent=1) + "\n")
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}. Choose another path.") from None


def read_facts(path: str | os.PathLike[str]) -> GpuSnapshot:
    """Load what `write_facts` saved. Raises ConfigError for any other file."""

    def refuse(why: str) -> ConfigError:
        return ConfigError(f"{path} {why}. Make the file with: pool doctor --save FILE")

    try:
        with Path(path).expanduser().open("rb") as file:
            document = json.loads(file.read(_LARGEST))
    except OSError as error:
        raise refuse(f"cannot be read: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise refuse(f"is not JSON, or is damaged ({error})") from None
    if not isinstance(document, dict) or document.get("kind") != _KIND:
        is_report = isinstance(document, dict) and "schema" in document
        raise refuse("holds a report, not the facts behind it" if is_report else "holds no facts")
    if document.get("version") != _VERSION:
        raise ConfigError(
            f"{path} holds facts of version {document.get('version')!r}, and this jupyter-pool "
            f"reads version {_VERSION}. Use the same release on both machines."
        )
    try:
        snapshot = msgspec.convert(document.get("facts"), GpuSnapshot, str_keys=True)
    except msgspec.ValidationError as error:
        raise refuse(f"is damaged ({error})") from None
    if not snapshot.workers:
        raise refuse("describes no process")
    return snapshot
