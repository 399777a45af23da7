"""What workers must know in order to debug, profile and log as the notebook would."""

import contextlib
from collections.abc import Iterator

from pool._common import logging_internals
from pool._common.ipython_internals import has_keyboard
from pool._protocol.work import Debugging

_current = Debugging(False, False, {}, 0)


def current() -> Debugging:
    """The settings as they are now. It is the same object for as long as nothing changes."""
    global _current
    if logging_internals.levels_have_changed():
        levels, floor = logging_internals.levels(), logging_internals.disabled_up_to()
        _current = _current._replace(levels=levels, disabled_up_to=floor)
    if (can_type := has_keyboard()) != _current.has_keyboard:
        _current = _current._replace(has_keyboard=can_type)
    return _current


@contextlib.contextmanager
def profiling() -> Iterator[None]:
    """Have the blocks and loops that start in here profiled."""
    global _current
    try:
        _current = _current._replace(profiles=True)
        yield
    finally:
        _current = _current._replace(profiles=False)
