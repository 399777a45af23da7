"""What a rule concludes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    cause: str
    summary: str
    evidence: tuple[str, ...]
    fix: str  # code to paste stands between backquotes
    hosts: tuple[str, ...] = ()
    confirmed: bool = True
    is_problem: bool = True  # otherwise a note

    @property
    def confidence(self) -> str:
        return "confirmed" if self.confirmed else "likely"
