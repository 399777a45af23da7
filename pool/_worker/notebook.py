"""A worker's dealings with the notebook: requests in, answers out, and the values of both."""

import contextlib
import os
import pickle
import socket
import sys
import threading
from collections import deque
from collections.abc import Callable

from pool._common.errors import PoolError
from pool._protocol.work import (
    TO_NOTEBOOK,
    Answer,
    ClientEnvironment,
    Done,
    Put,
    ResultPiece,
    Work,
    encode_answer,
    inline,
)
from pool._serialization.pickling import pack
from pool._transport.line import Line
from pool._transport.mailbox import Mailbox, Payload
from pool._transport.pieces import cut
from pool._worker.output import WorkerOutput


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
        self._sent: ClientEnvironment | None = None
        self._stored: tuple[int, ClientEnvironment] | None = None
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

    @property
    def home(self) -> str:
        """The token of the process that will load a task's result, if that is known."""
        return "unknown" if self.context.is_kept else self.token

    def learn(self, work: Work) -> None:
        """Take the context of work that the owner has sent to this very worker."""
        if work.context is not None:
            earlier, self._sent = self._sent, self._load(work.context)
            if earlier and earlier.notebook_token != self._sent.notebook_token:
                self._mailbox.recall_segments(lambda _: True)  # it will collect nothing more
        if self._sent is not None:
            self.context, self.token = self._sent, self._sent.notebook_token

    def learn_stored(self, number: int, payload: Callable[[], Payload]) -> None:
        """Take the context of a task, which may be of an earlier time or an earlier owner."""
        if self._stored is None or self._stored[0] != number:
            self._stored = number, self._load(payload()[0])
        self.context, self.token = self._stored[1], self._stored[1].notebook_token

    def _load(self, data: bytes | memoryview) -> ClientEnvironment:
        context: ClientEnvironment = pickle.loads(data)
        return context._replace(notebook=context.notebook._replace(address=self._address))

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
        with self._shield(), self._lock:
            for piece in cut(payload):
                self.answer(Put(token, queue, piece))

    def _shield(self) -> contextlib.AbstractContextManager[None]:
        on_main = threading.current_thread() is threading.main_thread()
        return self._output.interrupts if on_main else contextlib.nullcontext()

    def add_result(self, done: Done, value: object, *, of_task: bool = False) -> None:
        """Put a value in an answer, or send it ahead if it is large."""
        # Functions take their globals along: the notebook's are not the worker's.
        payload = pack(value, None, self.home if of_task else self.token)
        done.result = inline(payload)
        if done.result is not None:
            return
        if self.context.is_far or (of_task and self.context.is_kept):
            for piece in cut(payload):
                self.answer(ResultPiece(done.id, piece))
            done.is_mailed = True
        else:
            with self._output.interrupts:
                label = (done.id, TO_NOTEBOOK, self._rank)
                self._mailbox.send([self.context.notebook], label, payload)
                done.is_mailed = True
