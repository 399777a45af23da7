"""Values as they were when a task was submitted. Equal large parts are kept, and sent, once."""

import itertools
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from pool._client.workers import Workers
from pool._protocol.work import FROM_NOTEBOOK, Forget, Parcel, Stored, inline
from pool._serialization.pickling import digest_of
from pool._transport.mailbox import SMALL_BYTES, Payload, size_of
from pool._transport.shared_memory import Segment, owner_of, place_of

# Each holds descriptors. Any more snapshots are plain copies.
_MOST_SEGMENTS = 128
# An array's snapshot outlasts its tasks for this many more loops or futures with large values.
_RECENT = 4


class Snapshot:
    """A copy of some buffers. Workers on this host map it, and each other one gets it once."""

    def __init__(self, number: int, digests: list[bytes], buffers: Payload, *, maps: bool) -> None:
        self.holders: set[str] = set()
        try:
            self._segment = Segment(buffers) if maps else None
        except OSError:
            self._segment = None
        self._copies = [] if self._segment else [np.array(buffer).data for buffer in buffers]
        self.stored = Stored(number, digests, self._segment.handle if self._segment else None)

    def buffers(self) -> Payload:
        return self._segment.handle.attach() if self._segment else self._copies


class Shipment(NamedTuple):
    """A parcel that is ready for any worker, with what it refers to."""

    parcel: Parcel
    snapshots: Sequence[Snapshot] = ()
    payload: Payload | None = None  # if the parcel has no content


def unfrozen(name: str, payload: Payload) -> Shipment:
    """A shipment that is used once, and whose arrays are read when it is sent."""
    content = inline(payload)
    if content is None:
        return Shipment(Parcel(name, None), (), payload)
    return Shipment(Parcel(name, list(content)))


class Snapshots:
    """Makes one pool's shipments, and sends them."""

    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._live: weakref.WeakValueDictionary[bytes, Snapshot] = weakref.WeakValueDictionary()
        self._holders: dict[weakref.ref[Snapshot], tuple[int, set[str]]] = {}
        self._collected: deque[weakref.ref[Snapshot]] = deque()
        # By the array's place in memory: when it was last used, the array, and its snapshot.
        self._recent: dict[tuple[int, int], tuple[int, weakref.ref[object], Snapshot]] = {}
        self._uses = 0

    def freeze(self, parcel: Parcel, payload: Payload, cuts: Sequence[int] = ()) -> Shipment:
        """Fill a parcel with a copy of `payload`, whose stream may be shared between `cuts`."""
        if (small := inline(payload)) is not None:
            parcel.content = list(small)
            return Shipment(parcel)
        self._uses += 1
        stream, *buffers = payload
        pieces = [stream[a:b] for a, b in itertools.pairwise([0, *cuts, len(stream)]) if a < b]
        parcel.content, parcel.pieces, snapshots = [], len(pieces), []
        for run in (*_runs(pieces), *_runs(buffers)):
            if size_of(run) < SMALL_BYTES:
                parcel.content += map(bytearray, run)
            else:
                snapshots.append(self._snapshot(run))
                parcel.content.append(snapshots[-1].stored)
        return Shipment(parcel, snapshots)

    def _snapshot(self, buffers: Payload) -> Snapshot:
        digests = list(map(digest_of, buffers))
        place, key = place_of(buffers[0]), b"".join(digests)
        snapshot = self._live.get(key)
        self._recent.pop(place, None)  # so that a changed array is not kept twice meanwhile
        if snapshot is None:
            number, maps = self._workers.new_task_id(), len(self._live) < _MOST_SEGMENTS
            snapshot = self._live[key] = Snapshot(number, digests, buffers, maps=maps)
            self._holders[weakref.ref(snapshot, self._collected.append)] = number, snapshot.holders
        if isinstance(owner := owner_of(buffers[0]), np.ndarray):
            self._recent[place] = self._uses, weakref.ref(owner), snapshot
        return snapshot

    # For the I/O thread

    def send(self, shipment: Shipment, task: int, rank: int, mailed: dict[int, Snapshot]) -> Parcel:
        """Mail what cannot go inside the parcel, and return the parcel for that worker.

        `mailed` collects the task's snapshots by number, so that each goes once.
        """
        workers, parcel = self._workers, shipment.parcel
        if shipment.payload is None and not shipment.snapshots:
            return parcel
        peer = workers.peers()[rank]
        if shipment.payload is not None:
            workers.mailbox.send([peer], (task, FROM_NOTEBOOK, parcel.name), shipment.payload)
            return parcel
        is_near = workers.mailbox.shares_memory(peer)
        for snapshot in shipment.snapshots:
            number, is_mapped = snapshot.stored.number, is_near and snapshot.stored.handle
            if not (is_mapped or number in mailed or workers.identity(rank) in snapshot.holders):
                workers.mailbox.send([peer], (task, FROM_NOTEBOOK, number), snapshot.buffers())
                mailed[number] = snapshot
        if is_near:
            return parcel
        parts = parcel.content or ()
        content = [replace(p, handle=None) if isinstance(p, Stored) else p for p in parts]
        return replace(parcel, content=content)

    def tidy(self) -> None:
        """Free the snapshots that nothing needs, here and on the workers."""
        self._drop_old()
        while self._collected:
            number, holders = self._holders.pop(self._collected.popleft())
            self._workers.send(holders, Forget(stored=[number]))

    def _drop_old(self) -> None:
        for place, (used, array, _) in list(self._recent.items()):
            if used <= self._uses - _RECENT or array() is None or self._workers.head.is_closed:
                self._recent.pop(place, None)


def _runs(buffers: Payload) -> Iterator[Payload]:
    """Each large buffer by itself, and the small ones between them together."""
    for is_large, run in itertools.groupby(buffers, lambda buffer: len(buffer) >= SMALL_BYTES):
        found = list(run)
        yield from ([buffer] for buffer in found) if is_large else [found]
