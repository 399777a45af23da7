"""A payload cut up, for a connection that other messages must be able to use meanwhile."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from pool._transport.mailbox import Payload, in_place_of_lost

_PIECE_BYTES = 256 * 1024


class Piece(Struct, array_like=True):
    """The next bytes of a payload. Only the first piece has the sizes of its buffers."""

    sizes: list[int]
    data: bytes


def cut(payload: Payload) -> Iterator[Piece]:
    sizes, room = list(map(len, payload)), _PIECE_BYTES
    parts: list[bytes | memoryview] = []
    for buffer in payload:
        while len(buffer) > room:
            yield Piece(sizes, b"".join([*parts, buffer[:room]]))
            sizes, parts, buffer, room = [], [], buffer[room:], _PIECE_BYTES
        parts.append(buffer)
        room -= len(buffer)
    yield Piece(sizes, b"".join(parts))


class Joiner:
    """Puts payloads together again. Each comes under a key, and its pieces come in order."""

    def __init__(self, host: str) -> None:
        self._host = host
        self._unfinished: dict[object, tuple[Payload, Payload]] = {}  # and what is yet to fill

    def add(self, key: object, piece: Piece) -> Payload | None:
        """The payload, if this piece completes it."""
        if piece.sizes:
            self._unfinished.pop(key, None)
            try:
                payload = [np.empty(size, np.uint8).data for size in piece.sizes]
            except MemoryError as error:
                return in_place_of_lost(error, self._host)
            self._unfinished[key] = payload, [buffer for buffer in reversed(payload) if buffer]
        if key not in self._unfinished:
            return None
        (payload, empty), data = self._unfinished[key], memoryview(piece.data)
        while data:
            size = min(len(data), len(buffer := empty.pop()))
            buffer[:size], data = data[:size], data[size:]
            if size < len(buffer):
                empty.append(buffer[size:])
        return None if empty else self._unfinished.pop(key)[0]

    def drop(self, key: object) -> None:
        self._unfinished.pop(key, None)
