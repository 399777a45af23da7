"""Values as they were when a task was submitted. Equal large parts are kept, and sent, once."""

import contextlib
import itertools
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from pool._client.workers import Workers
from pool._protocol.control import Store, Withdraw
from pool._protocol.work import Forget, Mail, Parcel, Stored, encode_request, inline
from pool._serialization.pickling import digest_of
from pool._transport.mailbox import SMALL_BYTES, Payload, size_of
from pool._transport.pieces import cut
from pool._transport.shared_memory import Segment, owner_of, place_of

# Each holds descriptors. Any more snapshots go to the head.
_MOST_SEGMENTS = 128
# An array's snapshot outlasts its tasks for this many more loops or futures with large values.
_RECENT = 4
_TINY_BYTES = 256


class Snapshot:
    """A copy of some buffers: in shared memory if all the workers can map it, else in the head."""

    def __init__(self, stored: Stored, segment: Segment | None) -> None:
        self.stored = stored
        self._segment = segment


class Shipment(NamedTuple):
    """A parcel that is ready for any worker, with what it refers to."""

    parcel: Parcel
    snapshots: Sequence[Snapshot] = ()


class Snapshots:
    """Makes one pool's shipments."""

    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._head = workers.head
        self._live: weakref.WeakValueDictionary[bytes, Snapshot] = weakref.WeakValueDictionary()
        self._in_head: dict[weakref.ref[Snapshot], int] = {}
        self._collected: deque[weakref.ref[Snapshot]] = deque()
        # By the array's place in memory: when it was last used, the array, and its snapshot.
        self._recent: dict[tuple[int, int], tuple[int, weakref.ref[object], Snapshot]] = {}
        self._uses = 0
        self._context: tuple[bytes, Snapshot] | None = None

    def of_context(self, context: bytes) -> Snapshot:
        if (last := self._context) is None or last[0] is not context:
            last = self._context = context, self._snapshot([memoryview(context)], maps=False)
        return last[1]

    def freeze(
        self,
        parcel: Parcel,
        payload: Payload,
        cuts: Sequence[int] = (),
        *,
        uses: Literal["once", "again", "many"] = "again",
    ) -> Shipment:
        """Fill a parcel with a copy of `payload`, whose stream may be shared between `cuts`.

        The next call may have its arrays `again`. If `many` tasks carry it, it is all stored.
        """
        if uses != "many" and (small := inline(payload)) is not None:
            parcel.content = list(small)
            return Shipment(parcel)
        is_large = size_of(payload) >= SMALL_BYTES
        self._uses += is_large and uses != "once"
        stream, *buffers = payload
        pieces = [stream[a:b] for a, b in itertools.pairwise([0, *cuts, len(stream)]) if a < b]
        parcel.content, parcel.pieces, snapshots = [], len(pieces), []
        for run in (*_runs(pieces), *_runs(buffers)):
            if (size := size_of(run)) < (_TINY_BYTES if uses == "many" else SMALL_BYTES):
                parcel.content += map(bytearray, run)
                continue
            snapshots.append(snapshot := self._snapshot(run, maps=size >= SMALL_BYTES))
            parcel.content.append(snapshot.stored)
            owner = owner_of(run[0])
            if size >= SMALL_BYTES and uses != "once" and isinstance(owner, np.ndarray):
                self._recent[place_of(run[0])] = self._uses, weakref.ref(owner), snapshot
        return Shipment(parcel, snapshots)

    def _snapshot(self, buffers: Payload, *, maps: bool) -> Snapshot:
        digests = list(map(digest_of, buffers))
        maps = maps and self._can_map()
        key = b"".join([*digests, bytes(maps)])
        if (snapshot := self._live.get(key)) is not None:
            return snapshot
        self._recent.pop(place_of(buffers[0]), None)  # so that a changed array is not kept twice
        number, segment = self._workers.new_task_id(), None
        with contextlib.suppress(OSError):
            segment = Segment(buffers) if maps and len(self._live) < _MOST_SEGMENTS else None
        snapshot = Snapshot(Stored(number, digests, segment.handle if segment else None), segment)
        if segment is None:
            self._in_head[weakref.ref(snapshot, self._collected.append)] = number
            undo = encode_request(Forget(stored=[number]))
            for piece in cut(buffers):
                order = Store(number, encode_request(Mail(0, number, piece)), undo)
                self._head.call_soon(partial(self._head.send_now, order, part_of=number))
        self._live[key] = snapshot
        return snapshot

    def _can_map(self) -> bool:
        """Not for a kept pool's futures, which outlive this process, or while a job may come."""
        record, status, peers = self._head.record, self._head.status, self._workers.peers().values()
        may_move = record.options.get("renew") or len(status.jobs) > 1
        return not (record.keep or may_move) and all(
            map(self._workers.mailbox.shares_memory, peers)
        )

    def tidy(self, *, keeps_recent: bool = True) -> None:
        """Free the snapshots that nothing needs. For the I/O thread."""
        self._drop_old(keeps_recent)
        numbers = [
            self._in_head.pop(self._collected.popleft()) for _ in range(len(self._collected))
        ]
        if numbers:
            self._head.discard_parts(numbers)
            self._head.send_now(Withdraw(stored=numbers))

    def _drop_old(self, keeps_recent: bool) -> None:
        for place, (used, array, _) in list(self._recent.items()):
            if used <= self._uses - _RECENT or array() is None or not keeps_recent:
                self._recent.pop(place, None)


def _runs(buffers: Payload) -> Iterator[Payload]:
    """Each large buffer by itself, and the small ones between them together."""
    for is_large, run in itertools.groupby(buffers, lambda buffer: len(buffer) >= SMALL_BYTES):
        found = list(run)
        yield from ([buffer] for buffer in found) if is_large else [found]
