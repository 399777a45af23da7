"""Every use of the undocumented parts of `logging`."""

import functools
import logging
import sys
from collections.abc import Callable, Iterator
from typing import Any

_MARK = object()


def levels_have_changed() -> bool:
    """Whether any level has been set since the last call. Reading them all takes far longer."""
    cache = vars(logging.root)["_cache"]  # which `setLevel` and `disable` clear
    if _MARK in cache:
        return False
    cache[_MARK] = False
    return True


def levels() -> dict[str, int]:
    """The level of each logger that has one. The root's name is empty."""
    loggers = {**logging.root.manager.loggerDict, "": logging.root}
    return {
        name: logger.level
        for name, logger in loggers.items()
        if isinstance(logger, logging.Logger) and (logger.level or not name)
    }


def disabled_up_to() -> int:
    """The level that was last given to `logging.disable`."""
    return logging.root.manager.disable


def intercept_records(handle: Callable[[logging.Logger, logging.LogRecord], bool]) -> None:
    """Show `handle` each record ahead of the handlers, which get it unless that returns True.

    A handler on the root would miss loggers that do not propagate, and disarm `basicConfig`.
    """
    usual = logging.Logger.callHandlers

    def call_handlers(self: logging.Logger, record: logging.LogRecord) -> None:
        if not handle(self, record):
            usual(self, record)

    logging.Logger.callHandlers = call_handlers  # type: ignore[method-assign]


def intercept_default_setup(instead: Callable[[], None]) -> None:
    """Call `instead` where `logging.info` and the like would give the root a handler, unasked."""
    usual = logging.basicConfig

    @functools.wraps(usual)
    def basic_config(**options: Any) -> None:
        if sys._getframe(1).f_globals is vars(logging):
            instead()
        else:
            usual(**options)

    logging.basicConfig = basic_config


def handlers_of(logger: logging.Logger | None) -> Iterator[logging.Handler]:
    """The handlers that a logger's records reach."""
    while logger is not None:
        yield from list(logger.handlers)
        logger = logger.parent if logger.propagate else None


def destination(handler: logging.Handler) -> str:
    """Where a handler writes, in words that are equal for its twin in another process."""
    if isinstance(handler, logging.FileHandler):
        return handler.baseFilename
    if isinstance(handler, logging.StreamHandler) and handler.stream in (sys.stdout, sys.stderr):
        return "the cell"
    return type(handler).__qualname__
