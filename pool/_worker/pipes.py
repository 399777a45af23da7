"""The pipes between a worker and its supervisor, and the events that travel in them.

A worker's stdout and stderr are pipes that another process reads. So output from C code is caught,
it stays live while the worker holds the GIL, and a crash loses none of it. Events, such as a
plot, are written into the same pipes as escape sequences, which keeps them in order with the
text. Each piece is short enough to be written atomically.
"""

import base64
import os
import pickle
import re
import select
import struct
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from pool._protocol.messages import encode

_OPEN = b"\x1b_pool;"
_PIECE = re.compile(re.escape(_OPEN) + rb"([+.])([A-Za-z0-9+/=]*)\x1b\\")
_ATOMIC_BYTES = getattr(select, "PIPE_BUF", 4096)
_PIECE_BYTES = _ATOMIC_BYTES - len(_OPEN) - 3
_decode_event = msgspec.msgpack.Decoder(tuple[str, Any]).decode
_writing = threading.RLock()

# After the worker's settings, its orders pipe carries only the ids of work to abandon.
LEAVE = 1 << 61  # an order that is no work's id: the pool ends
BLOCK_ID = struct.Struct("Q")


class WorkerEnds(NamedTuple):
    """The worker's descriptors of its pipes."""

    stdout: int
    stderr: int
    orders: int
    line: int  # a socket, for the owner's requests and their answers
    dumps: int  # a file for faulthandler's stack dumps


def write_settings(orders: int, settings: object) -> None:
    data = pickle.dumps(settings)
    with open(orders, "wb", closefd=False) as pipe:
        pipe.write(BLOCK_ID.pack(len(data)) + data)


def read_settings(orders: int) -> Any:
    def exactly(size: int) -> bytes:
        data = b""  # unbuffered, since the first order may follow at once
        while len(data) < size and (more := os.read(orders, size - len(data))):
            data += more
        return data

    return pickle.loads(exactly(*BLOCK_ID.unpack(exactly(BLOCK_ID.size))))


def write_event(fd: int, kind: str, content: object) -> None:
    text = base64.b64encode(encode((kind, content)))
    with _writing:
        for start in range(0, len(text), _PIECE_BYTES):
            end = start + _PIECE_BYTES
            mark = b"+" if end < len(text) else b"."
            os.write(fd, _OPEN + mark + text[start:end] + b"\x1b\\")


class EventReader:
    """Splits what one pipe delivers into text, whose kind is the stream's name, and events."""

    def __init__(self, stream: str) -> None:
        self._stream = stream
        self._held = b""
        self._pieces: list[bytes] = []

    def feed(self, data: bytes) -> Iterator[tuple[str, Any]]:
        data, position = self._held + data, 0
        for match in _PIECE.finditer(data):
            if match.start() > position:
                yield self._stream, data[position : match.start()]
            position = match.end()
            self._pieces.append(match[2])
            if match[1] == b".":
                pieces, self._pieces = self._pieces, []
                try:
                    yield _decode_event(base64.b64decode(b"".join(pieces)))
                except (ValueError, msgspec.DecodeError):
                    continue  # printed text that merely looks like an event
        cut = _unfinished_piece(data, position)
        self._held = data[cut:]
        if cut > position:
            yield self._stream, data[position:cut]


def _unfinished_piece(data: bytes, position: int) -> int:
    """Where a piece that the next read may complete begins, or else the end of `data`."""
    start = data.rfind(_OPEN, max(position, len(data) - _ATOMIC_BYTES))
    if start < 0:
        start = data.rfind(_OPEN[:1], max(position, len(data) - len(_OPEN)))
        if start < 0 or not _OPEN.startswith(data[start:]):
            return len(data)
    return start
