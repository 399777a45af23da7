"""Whole messages on a stream socket, as between a supervisor and each of its workers."""

import socket
import struct

_LENGTH = struct.Struct("<Q")
_READ_BYTES = 2**16


class Line:
    """Sends and receives messages. It blocks only if its socket does. For one thread at a time."""

    def __init__(self, end: socket.socket) -> None:
        self.socket = end
        self._incoming = bytearray()
        self._outgoing = bytearray()
        self._sent: list[int] = []

    def fileno(self) -> int:
        return self.socket.fileno()

    def send(self, data: bytes) -> bool:
        """Queue a message, and `flush`."""
        self._outgoing += _LENGTH.pack(len(data)) + data
        return self.flush()

    def flush(self) -> bool:
        """Write what is queued. False if some must wait until the socket has room."""
        while True:
            del self._outgoing[: sum(self._sent)]
            self._sent.clear()
            if not self._outgoing:
                return True
            try:
                # One step in C, so that a signal handler's exception cannot lose the count.
                self._sent.extend(map(self.socket.send, [self._outgoing]))
            except BlockingIOError:
                return False
            except ConnectionError:  # the other process has ended, which is reported as such
                self._outgoing.clear()

    def receive(self) -> list[bytes] | None:
        """The messages that one read completes, or None once the other end is closed."""
        try:
            data = self.socket.recv(_READ_BYTES)
        except BlockingIOError:
            return []
        except ConnectionError:
            return None
        self._incoming += data
        messages = []
        while len(self._incoming) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(self._incoming)[0]
            if len(self._incoming) < end:
                break
            messages.append(bytes(self._incoming[_LENGTH.size : end]))
            del self._incoming[:end]
        return messages if data else None
