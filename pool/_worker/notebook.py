"""A worker's dealings with the notebook: requests in, answers out, and the values of both."""

import contextlib
import os
import pickle
import socket
import sys
import threading
from collections import deque

from pool._common.errors import PoolError
from pool._protocol.work import (
    TO_NOTEBOOK,
    Answer,
    ClientEnvironment,
    Done,
    Put,
    Work,
    encode_answer,
    inline,
)
from pool._serialization.pickling import pack
from pool._transport.line import Line
from pool._transport.mailbox import Mailbox, Payload
from pool._worker.output import WorkerOutput

_PIECE_BYTES = 4 * 2**20


class Notebook:
    """The pool's owner, as this worker knows it. `context` is the latest that it has sent."""

    def __init__(
        self, rank: int, line: int, mailbox: Mailbox, output: WorkerOutput, address: str
    ) -> None:
        self.line = Line(socket.socket(fileno=line))
        self.line.socket.setblocking(True)
        self.line.socket.set_inheritable(False)
        self.requests: deque[bytes] = deque()
        self.context: ClientEnvironment
        self.token = ""
        self._rank = rank
        self._mailbox = mailbox
        self._output = output
        self._address = address
        self._pid = os.getpid()
        self._lock = threading.RLock()

    def receive(self) -> bool:
        """Add to `requests`, once the line is readable. False if the supervisor has closed it."""
        self.requests += (messages := self.line.receive()) or ()
        return messages is not None

    def learn(self, work: Work) -> None:
        if work.context is not None:
            context: ClientEnvironment = pickle.loads(work.context)
            if context.notebook_token != self.token:  # an earlier owner will collect nothing more
                self._mailbox.recall_segments(lambda _: True)
            own = context.notebook._replace(address=self._address)
            self.context, self.token = context._replace(notebook=own), context.notebook_token

    def answer(self, answer: Answer) -> None:
        """Send an answer from any thread, behind what has been printed. An interrupt waits."""
        data = encode_answer(answer)
        with self._shield(), self._lock:
            if sys.platform == "win32":
                self._output.mark()
            self.line.send(data)

    def put(self, token: str, queue: int, payload: Payload) -> None:
        if os.getpid() != self._pid:
            raise PoolError("A process forked from a worker cannot use a queue. Return the value.")
        sizes = list(map(len, payload))
        with self._shield(), self._lock:
            for index, buffer in enumerate(payload):
                for start in range(0, max(1, len(buffer)), _PIECE_BYTES):
                    piece = bytes(buffer[start : start + _PIECE_BYTES])
                    self.answer(Put(token, queue, sizes, (index, start), piece))

    def _shield(self) -> contextlib.AbstractContextManager[None]:
        on_main = threading.current_thread() is threading.main_thread()
        return self._output.interrupts if on_main else contextlib.nullcontext()

    def add_result(self, done: Done, value: object) -> None:
        """Put a value in an answer, or mail it ahead if it is large."""
        # Functions take their globals along: the notebook's are not the worker's.
        payload = pack(value, None, self.token)
        done.result = inline(payload)
        if done.result is None:
            with self._output.interrupts:
                label = (done.id, TO_NOTEBOOK, self._rank)
                self._mailbox.send([self.context.notebook], label, payload)
                done.is_mailed = True
