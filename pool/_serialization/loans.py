"""Lending a notebook's class the methods that came with a task.

A class is one object on a worker, so that `isinstance` holds. But the methods that come with a task
see that task's globals, so blocks must get their own methods back.
"""

import contextlib
import functools
import types
from collections.abc import Callable, Iterator
from typing import Any

# A class, its methods in blocks, and its methods in one task or loop.
Loan = tuple[type, dict[str, Any], dict[str, Any]]

_loans: list[Loan] = []


def methods_of(cls: type) -> dict[str, Any]:
    kinds = (types.FunctionType, classmethod, staticmethod, property, functools.cached_property)
    return {name: member for name, member in vars(cls).items() if isinstance(member, kinds)}


def fill_on_loan(fill: Callable[[type, Any], object], cls: type, state: Any) -> None:
    before = methods_of(cls)
    fill(cls, state)
    _loans.append((cls, before, methods_of(cls)))


def _set_methods(cls: type, methods: dict[str, Any]) -> None:
    for name, method in methods.items():
        setattr(cls, name, method)


def load_on_loan(load: Callable[[], Any]) -> tuple[Any, list[Loan]]:
    """The value, and what `lent` needs to make its classes behave as they do in the notebook."""
    try:
        return load(), list(_loans)
    finally:
        while _loans:
            cls, before, _ = _loans.pop()
            _set_methods(cls, before)


@contextlib.contextmanager
def lent(loans: list[Loan]) -> Iterator[None]:
    before = [(cls, methods_of(cls)) for cls, _, _ in loans]
    try:
        for cls, _, methods in loans:
            _set_methods(cls, methods)
        yield
    finally:
        for cls, methods in before:
            _set_methods(cls, methods)
