"""Texts that were written for a cell's output, reworded for the panel."""

import re

from pool._state.pools import PoolRecord

_BUTTONS = re.compile(r"(Run )?`?%pool (release|repair|restart|logs)\b`?")


def for_panel(text: str) -> str:
    """Name the buttons in place of magics, which a kernel that waits or works cannot run."""
    return _BUTTONS.sub(lambda found: f"{'Press ' if found[1] else ''}{found[2].title()}", text)


def sentence(text: str) -> str:
    return for_panel(text and f"{text[0].upper()}{text[1:].rstrip('.')}.")


def job_left(record: PoolRecord) -> str:
    """For a pool that has ended, though its job could not be cancelled."""
    advice = "The pool has ended. Press Cancel Job when the scheduler answers again."
    return f"{advice}\n{record.leftover}"
