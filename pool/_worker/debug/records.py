"""Sending this worker's log records to the notebook, and following the notebook's levels."""

import json
import logging
import sys

from pool._common.logging_internals import (
    destination,
    handlers_of,
    intercept_default_setup,
    intercept_records,
)
from pool._protocol.debug import RECORD, Record
from pool._protocol.work import Debugging
from pool._worker.output import WorkerOutput

# The loggers of a worker's own machinery, which the notebook's levels would make noisy.
# `_App` is its ipyparallel engine.
_MACHINERY = ("pool", "_App", "ipyparallel", "traitlets", "tornado", "distributed", "bokeh")


def _is_machinery(name: str) -> bool:
    return name.partition(".")[0] in _MACHINERY


class RecordSender(logging.Handler):
    """Sends every record, once it has a notebook to follow. The worker's handlers still get it."""

    def __init__(self, output: WorkerOutput) -> None:
        super().__init__()
        self._output = output
        self._followed: Debugging | None = None
        self._least_printed = logging.WARNING  # where neither side has a handler

    def follow(self, settings: Debugging) -> None:
        """Apply the notebook's changes. A level that has not changed there is left alone."""
        if (before := self._followed) is settings:
            return
        self._followed = settings
        if before is None:
            intercept_records(self._send)
            intercept_default_setup(self._print_as_by_default)
            before = Debugging(False, False, {}, logging.NOTSET)
        for name in before.levels.keys() | settings.levels.keys():
            level = settings.levels.get(name, logging.NOTSET)
            if level != before.levels.get(name) and not _is_machinery(name):
                logging.getLogger(name).setLevel(level)
        if settings.disabled_up_to != before.disabled_up_to:
            logging.disable(settings.disabled_up_to)

    def _print_as_by_default(self) -> None:
        """Stand in for the default handler, which must not print beside the notebook's own."""
        self._least_printed = logging.NOTSET
        self.setFormatter(logging.Formatter(logging.BASIC_FORMAT))

    def _send(self, logger: logging.Logger, record: logging.LogRecord) -> bool:
        """Returns whether the notebook stands in for `logging.lastResort` too."""
        if _is_machinery(logger.name):
            return False
        handlers = list(handlers_of(logger))
        written_to = [destination(own) for own in handlers if record.levelno >= own.level]
        # Code that has redirected stderr expects to find its warnings there.
        stands_in = not handlers and sys.stderr is self._output.streams[1]
        try:
            text = self.format(record)  # which also fills in `message` and `exc_text`
            plain = vars(record) | {"msg": record.message, "args": None, "exc_info": None}
            fields = json.dumps(plain, default=str, skipkeys=True)
        except Exception:
            self.handleError(record)
            return stands_in
        last_resort = ""
        if stands_in and record.levelno >= self._least_printed:
            printed = f"{text}\n".encode(errors="backslashreplace")
            self._output.announce("log", printed)  # for %pool logs, even with no notebook there
            last_resort = printed.decode()
        self._output.announce(RECORD, Record(fields, written_to, last_resort))
        return stands_in
