"""Messages that arrive once and in order, over a connection that may be cut and made again.

Each end numbers what it sends, and keeps it until the other says how far it has got. Only so much
is under way at a time, so that an urgent message can go ahead of a large transfer. No I/O is here.
"""

import struct
from collections import deque
from collections.abc import Collection
from typing import Protocol

_MARK = 0xC1  # with which no msgpack begins
# The mark, the message's number or 0, how many have been received, and "send the rest again".
_HEADER = struct.Struct("<BQQ?")
WINDOW_BYTES = 4 * 2**20


class Backlog(Protocol):
    """Messages that are not under way yet."""

    def __len__(self) -> int: ...
    def popleft(self) -> bytes: ...


def is_frame(data: bytes) -> bool:
    return data[:1] == bytes([_MARK])


class Replay:
    """One end. It takes its messages from `backlog`."""

    def __init__(self, backlog: Backlog, window: int = WINDOW_BYTES) -> None:
        self._backlog = backlog
        self._window = window
        self._unconfirmed: deque[bytes] = deque()
        self._unconfirmed_bytes = self._confirmed = self._received = 0
        self._owes_word = self._asks_again = self._repeats = False

    def reconnected(self) -> None:
        """Call at one end, whenever frames may have been lost."""
        self._owes_word = self._asks_again = self._repeats = True

    def frames(self) -> list[bytes]:
        """What to send now."""
        frames = []
        if self._asks_again:
            frames.append(_HEADER.pack(_MARK, 0, self._received, True))
        if self._repeats:
            frames += map(self._frame, range(self._confirmed + 1, 2**63), self._unconfirmed)
        while self._backlog and self._unconfirmed_bytes < self._window:
            self._unconfirmed.append(data := self._backlog.popleft())
            self._unconfirmed_bytes += len(data)
            frames.append(self._frame(self._confirmed + len(self._unconfirmed), data))
        if self._owes_word and not frames:
            frames.append(self._frame(0, b""))
        self._owes_word = self._asks_again = self._repeats = False
        return frames

    def _frame(self, number: int, data: bytes) -> bytes:
        return _HEADER.pack(_MARK, number, self._received, False) + data

    def take(self, frame: bytes) -> bytes | None:
        """The message in a frame, if it is the next one."""
        _, number, confirmed, is_asked_again = _HEADER.unpack_from(frame)
        while self._confirmed < confirmed and self._unconfirmed:
            self._unconfirmed_bytes -= len(self._unconfirmed.popleft())
            self._confirmed += 1
        self._repeats |= is_asked_again
        self._owes_word |= bool(number)
        if number != self._received + 1:
            return None
        self._received = number
        return frame[_HEADER.size :]


class Outbox:
    """What a far owner has yet to put under way."""

    def __init__(self) -> None:
        self._urgent: deque[bytes] = deque()
        self._waiting: deque[tuple[bytes, int]] = deque()

    def __len__(self) -> int:
        return len(self._urgent) + len(self._waiting)

    def add(self, data: bytes, part_of: int, *, is_urgent: bool) -> None:
        if is_urgent:
            self._urgent.append(data)
        else:
            self._waiting.append((data, part_of))

    def discard(self, transfers: Collection[int]) -> None:
        self._waiting = deque(entry for entry in self._waiting if entry[1] not in transfers)

    def popleft(self) -> bytes:
        return self._urgent.popleft() if self._urgent else self._waiting.popleft()[0]
