"""Giving the workers' log records to the notebook's handlers."""

import contextlib
import json
import logging
import threading
import traceback
from collections import deque
from typing import Any

from pool._client.io_thread import Wakeup
from pool._client.workers import Workers
from pool._common.logging_internals import destination, handlers_of
from pool._protocol.debug import RECORD, Record

_LOOK_SECONDS = 1


class RecordReceiver:
    """Calls the handlers on a thread of its own, since a slow one would stall the I/O thread."""

    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._waiting: deque[tuple[logging.LogRecord, list[logging.Handler]]] = deque()
        self._received = self._handled = 0
        self._wakeup = Wakeup()
        self._thread: threading.Thread | None = None
        workers.on_event[RECORD] = self._receive

    def catch_up(self) -> None:
        """Wait until the handlers have had the records that have come so far."""
        if (goal := self._received) > self._handled and threading.current_thread() != self._thread:
            self._workers.head.wait_until(lambda: self._handled >= goal)

    def _receive(self, rank: int, content: Any) -> None:
        fields, written_to, last_resort = Record(*content)
        record = logging.makeLogRecord({"rank": rank} | json.loads(fields))
        logger = logging.getLogger(record.name)
        if not logger.isEnabledFor(record.levelno):
            return
        if not (handlers := list(handlers_of(logger))) and last_resort:
            self._workers.printer.printed(rank, "stderr", last_resort.encode())
        # A module that sets up logging as it is imported has done so on both sides.
        if handlers := [
            handler
            for handler in handlers
            if record.levelno >= handler.level and destination(handler) not in written_to
        ]:
            self._waiting.append((record, handlers))
            self._received += 1
            self._wakeup.set()
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="pool logs", daemon=True)
                self._thread.start()

    def _run(self) -> None:
        head = self._workers.head
        while self._waiting or not head.is_closed:
            self._wakeup.wait(_LOOK_SECONDS)
            while self._waiting:
                _handle(*self._waiting.popleft())
                self._handled += 1
                head.notify()


def _handle(record: logging.LogRecord, handlers: list[logging.Handler]) -> None:
    try:
        if logging.getLogger(record.name).filter(record):
            for handler in handlers:
                handler.handle(record)
    except BaseException:  # a filter's or a handler's, which must not end this thread
        with contextlib.suppress(Exception):
            traceback.print_exc()
