"""Calls and TCP connections over one pair of pipes, as between a client's ssh and its bridge."""

import contextlib
import socket
import struct
import threading
import time
from collections.abc import Callable
from typing import IO

CALL, OPEN, DATA, ALIVE = range(4)
_HEADER = struct.Struct("<BII")  # the kind, the call's or the connection's number, and the size
_READ_BYTES = 256 * 1024


class Multiplexer:
    """One end. Only the client's end opens connections, and only the bridge's has `dial`."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self.heard_at = time.monotonic()
        self._incoming, self._outgoing = incoming, outgoing
        self._lock = threading.Lock()
        self._connections: dict[int, socket.socket] = {}

    @property
    def has_connections(self) -> bool:
        return bool(self._connections)

    def send(self, kind: int, number: int = 0, data: bytes = b"") -> None:
        """From any thread. A cut is noticed by `serve`."""
        with self._lock, contextlib.suppress(OSError, ValueError):
            self._outgoing.write(_HEADER.pack(kind, number, len(data)) + data)
            self._outgoing.flush()

    def open(self, number: int, connection: socket.socket) -> None:
        self._connections[number] = connection
        self.send(OPEN, number)
        self._start_copying(number, connection)

    def serve(
        self, on_call: Callable[[int, bytes], None], dial: Callable[[], socket.socket] | None = None
    ) -> None:
        """Take in what comes until the pipe ends, and then end every connection."""
        with contextlib.suppress(OSError):
            while len(header := self._incoming.read(_HEADER.size)) == _HEADER.size:
                kind, number, size = _HEADER.unpack(header)
                if len(data := self._incoming.read(size)) < size:
                    break
                self.heard_at = time.monotonic()
                if kind == CALL:
                    on_call(number, data)
                elif kind == OPEN and dial is not None:
                    self._dial(number, dial)
                elif kind == DATA:
                    self._pass_on(number, data)
        for number in list(self._connections):
            self._pass_on(number, b"")

    def _dial(self, number: int, dial: Callable[[], socket.socket]) -> None:
        try:
            self._connections[number] = connection = dial()
        except OSError:
            self.send(DATA, number)
        else:
            self._start_copying(number, connection)

    def _pass_on(self, number: int, data: bytes) -> None:
        with contextlib.suppress(KeyError, OSError):
            if data:
                self._connections[number].sendall(data)
            else:
                self._connections[number].shutdown(socket.SHUT_RDWR)

    def _start_copying(self, number: int, connection: socket.socket) -> None:
        def copy() -> None:
            with connection, contextlib.suppress(OSError):
                connection.settimeout(None)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                while data := connection.recv(_READ_BYTES):
                    self.send(DATA, number, data)
            del self._connections[number]
            self.send(DATA, number)

        threading.Thread(target=copy, name="pool link", daemon=True).start()
