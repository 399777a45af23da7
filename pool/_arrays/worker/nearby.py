"""Large chunks go between the workers of one host through shared memory, and not through TLS."""

import contextlib
import pickle
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import Any

import numpy as np
from distributed.comm.addressing import get_address_host
from distributed.protocol.serialize import register_serialization_family

from pool._serialization import definitions
from pool._serialization.pickling import pack, unpack
from pool._transport.addresses import Peer
from pool._transport.shared_memory import Segment
from pool._worker import state

_FAMILY = "pool-nearby"
_LEAST_BYTES = 2**17
# Smaller chunks are copied out, since a process may have only so many mappings.
_MAPPED_BYTES = 2**21

_segments: ContextVar[list[Segment]] = ContextVar("segments")
_shares_memory = False


def learn(peers: Mapping[int, Peer]) -> None:
    """Find out which workers share this one's memory.

    Containers may have one address and still no memory in common.
    """
    global _shares_memory
    own, address = peers.get(definitions.worker_rank), state.worker.settings.address
    domains = {peer.domain for peer in peers.values() if peer.address == address}
    _shares_memory = own is not None and own.domain is not None and domains == {own.domain}


@contextlib.contextmanager
def serializers(reader: str | None) -> Iterator[list[str]]:
    """The ways to try first for that worker. It must have read the data before this ends."""
    own = state.worker.settings.address
    is_near = _shares_memory and reader and get_address_host(reader) == own
    token = _segments.set([])
    try:
        yield [_FAMILY] if is_near else []
    finally:
        for segment in _segments.get():
            segment.close()
        _segments.reset(token)


def _dumps(value: Any) -> tuple[dict[str, Any], list[Any]]:
    if type(value) is not np.ndarray or value.dtype.hasobject or value.nbytes < _LEAST_BYTES:
        raise NotImplementedError  # so Dask tries its next way
    try:
        segment = Segment(pack(value, None))
    except OSError:
        raise NotImplementedError from None
    _segments.get().append(segment)
    return {"serializer": _FAMILY, "handle": pickle.dumps(segment.handle)}, []


def _loads(header: dict[str, Any], _: object) -> Any:
    array = unpack(pickle.loads(header["handle"]).attach())
    return array if array.nbytes >= _MAPPED_BYTES else array.copy("K")


register_serialization_family(_FAMILY, _dumps, _loads)
