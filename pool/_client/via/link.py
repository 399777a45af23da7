"""The client's end of ssh: calls to the bridge, and a local port that leads to the head."""

import contextlib
import itertools
import json
import queue
import socket
import threading
import time
from collections.abc import Callable
from typing import Any

from pool._client.via.installing import mismatch_error
from pool._client.via.login import Login
from pool._client.via.prompts import Prompts
from pool._common import errors
from pool._common.errors import PoolError, StartError
from pool._common.timeouts import SILENCE_SECONDS, TICK_SECONDS
from pool._state.release import own_release
from pool._transport.multiplexer import CALL, Multiplexer
from pool._transport.sockets import LOOPBACK

_SLOWEST_RETRY_SECONDS = 5


class Link:
    """Logs in at once, on the user's thread."""

    def __init__(self, host: str, python: str) -> None:
        self.host = host
        self.python = python
        self.prompts = Prompts(host)
        self.trouble = ""  # why the last login failed
        self.is_closed = self.is_taken = False
        self._numbers = itertools.count(1)
        self._replies: dict[int, queue.SimpleQueue[bytes]] = {}
        self._is_up = threading.Event()
        self._door: socket.socket | None = None
        try:
            self._log_in(self.prompts.answer)
        except BaseException:
            self.prompts.close()
            raise

    def _log_in(self, wait: Callable[[], None]) -> None:
        self._login = login = Login(self.host, self.python, self.prompts.environment, wait)
        self._pipes = pipes = Multiplexer(login.stdout, login.stdin)

        def serve() -> None:
            pipes.serve(lambda number, data: self._replies[number].put(data))
            self._is_up.clear()
            login.end()
            for pipe in (login.stdin, login.stdout):
                with contextlib.suppress(OSError):
                    pipe.close()

        self._server = threading.Thread(target=serve, name="pool link", daemon=True)
        self._server.start()

    def require_same_release(self) -> None:
        if self._login.release != own_release():
            theirs, ours = str(self._login.release), str(own_release())
            problem = (
                f"another build of {ours}" if theirs == ours else f"{theirs}, but this is {ours}"
            )
            raise mismatch_error(self.host, f"has {problem}")

    def call(self, name: str, *arguments: object) -> Any:
        """Call a function of the bridge."""
        reply = self._replies[number := next(self._numbers)] = queue.SimpleQueue()
        self._pipes.send(CALL, number, json.dumps([name, arguments]).encode())
        while self._is_alive() or not reply.empty():
            with contextlib.suppress(queue.Empty):
                error, result = json.loads(reply.get(timeout=TICK_SECONDS))
                del self._replies[number]
                if error:
                    raise errors.named(error)(f"On {self.host}: {result}")
                return result
        raise StartError(f"The connection to {self.host} was cut. Try again.")

    def _is_alive(self) -> bool:
        """ssh itself may take minutes to notice a dead network, or a laptop's sleep."""
        if time.monotonic() - self._pipes.heard_at > SILENCE_SECONDS:
            self._login.end()
        return self._server.is_alive()

    def open_port(self) -> int:
        """A local port, each connection to which reaches the head of the chosen pool."""
        self._door = socket.create_server((LOOPBACK, 0))
        self._is_up.set()
        threading.Thread(target=self._accept, args=(self._door,), daemon=True).start()
        return int(self._door.getsockname()[1])

    def stay_up(self, name: str, on_end: Callable[[str], None]) -> None:
        """Log in again after each cut. `on_end` hears why the pool has ended, if it has."""
        threading.Thread(target=self._stay_up, args=(name, on_end), daemon=True).start()

    def _accept(self, door: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while not self.is_closed:
                connection, _ = door.accept()
                self._is_up.wait()
                self._pipes.open(next(self._numbers), connection)

    def _stay_up(self, name: str, on_end: Callable[[str], None]) -> None:
        delay, asked_at = TICK_SECONDS, time.monotonic()
        while not self.is_closed:
            self._server.join(TICK_SECONDS)
            try:
                if not self._is_alive():
                    self._log_in(self._raise_if_closed)
                elif self._pipes.has_connections or time.monotonic() < asked_at + 1:
                    continue
                asked_at = time.monotonic()
                if reason := self.call("choose", name):
                    on_end(reason)
                self.trouble, delay = "", TICK_SECONDS
                self._is_up.set()
            except PoolError as error:
                self.trouble = str(error)
                time.sleep(delay := min(2 * delay, _SLOWEST_RETRY_SECONDS))
        self._login.end()

    def _raise_if_closed(self) -> None:
        if self.is_closed:
            raise PoolError

    def close(self) -> None:
        self.is_closed = True
        self._is_up.set()
        self._login.end()
        if self._door is not None:
            with contextlib.suppress(OSError):
                self._door.shutdown(socket.SHUT_RDWR)  # which ends the wait in `accept`
            self._door.close()
        self.prompts.close()
