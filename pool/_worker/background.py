"""Answering queries on a thread, so that a slow one never holds up the supervisor."""

import socket
from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

from pool._wire import Message
from pool._worker.queries import Queries, Worker


class BackgroundQueries:
    def __init__(self) -> None:
        self._queries = Queries()
        self._thread = ThreadPoolExecutor(1)
        self._woken, self._wake = socket.socketpair()
        self._answers: deque[Message] = deque()

    def fileno(self) -> int:
        """Readable when there are answers."""
        return self._woken.fileno()

    def ask(self, query: Message, workers: Mapping[int, Worker]) -> None:
        self._thread.submit(self._answer, query, workers)

    def _answer(self, query: Message, workers: Mapping[int, Worker]) -> None:
        fields = {key: query[key] for key in ("client", "ranks", "question")}
        try:
            fields["answer"] = self._queries.answer(query["question"], workers)
        except Exception as error:
            fields["error"] = f"{type(error).__name__}: {error}"
        self._answers.append(fields)
        self._wake.send(b".")

    def answers(self) -> Iterator[Message]:
        self._woken.recv(4096)
        while self._answers:
            yield self._answers.popleft()
