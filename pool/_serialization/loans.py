"""Lending a notebook's class the members that came with a task.

A class is one object on a worker, so that `isinstance` holds. But a task has the class as it was at
its submission, with methods that see that task's globals. So blocks must get their own back.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

Members = dict[str, Any]
Loan = tuple[type, Members]  # a class, and its members in one task or loop

_ABSENT = object()
_loading: list[tuple[Loan, Members]] = []  # with what the class had before
_displaced: dict[type, Members] = {}


def fill_on_loan(fill: Callable[[type, Any], bool], cls: type, state: Any) -> None:
    """`fill` says whether the class is new here."""
    before = dict(vars(cls))
    is_new = fill(cls, state)
    _loading.append(((cls, dict(vars(cls))), dict(vars(cls)) if is_new else before))


def _set_members(cls: type, members: Members) -> None:
    now = vars(cls)
    for name in now.keys() - members.keys():
        with contextlib.suppress(AttributeError, TypeError):
            delattr(cls, name)
    for name, member in members.items():
        if now.get(name, _ABSENT) is not member:
            setattr(cls, name, member)


def load_on_loan(load: Callable[[], Any]) -> tuple[Any, list[Loan]]:
    """The value, and what `lent` needs to make its classes behave as they do in the notebook."""
    try:
        return load(), [loan for loan, _ in _loading]
    finally:
        while _loading:
            (cls, _), before = _loading.pop()
            _set_members(cls, before)


@contextlib.contextmanager
def lent(loans: list[Loan]) -> Iterator[None]:
    """What is done to the classes meanwhile stays with the loans, for a loop's next chunk."""
    before = {cls: dict(vars(cls)) for cls, _ in loans}
    latest = dict(loans)
    try:
        for cls, members in latest.items():
            _set_members(cls, members)
        yield
    finally:
        for cls, members in latest.items():
            members.clear()
            members.update(vars(cls))
            _set_members(cls, before[cls])


def note_displaced(cls: type) -> None:
    """Dask is about to fill a class that blocks use. It keeps that until `end_displacements`."""
    _displaced.setdefault(cls, dict(vars(cls)))


def end_displacements() -> None:
    while _displaced:
        _set_members(*_displaced.popitem())
