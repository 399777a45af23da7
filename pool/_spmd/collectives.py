"""Calls that every rank of a block makes together."""

import copy
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from pool._serialization import definitions
from pool._serialization.pickling import Large, pack, unpack
from pool._spmd.communicator import Messages, Subject
from pool._spmd.operators import add, countable, join

# From here on, spreading the additions over all ranks repays the extra round.
_LARGE_BYTES = 2**20
# In a larger block, a connection between every two ranks would take gigabytes.
_MOST_FULLY_CONNECTED = 32
# Working one out takes a pass over all ranks, so it is done once for each block and root.
_routes: WeakKeyDictionary[Messages, dict[int, tuple[int | None, list[int]]]] = WeakKeyDictionary()


def _begin(link: Messages, name: str, root: int | None) -> Subject:
    return link.begin_collective(f"{name}({'' if root is None else f'root={root}'})")


def _fold(link: Messages, subject: Subject, fn: Callable[[Any, Any], Any], value: Any) -> Any:
    """A binomial tree that keeps operands in rank order. Only rank 0's result means anything."""
    step = 1
    while step < link.size:
        if link.rank & step:
            link.send(value, [link.rank - step], subject)
            return None
        if link.rank + step < link.size:
            value = fn(value, link.receive(link.rank + step, subject)[0])
        step *= 2
    return value


def _route(link: Messages, root: int) -> tuple[int | None, list[int]]:
    """From whom this rank hears, and whom it tells: a binomial tree over hosts, then each host."""
    hosts: dict[object, list[int]] = {}
    for rank in [root, *(rank for rank in range(link.size) if rank != root)]:
        hosts.setdefault(link.peers[rank].domain or rank, []).append(rank)
    leaders = [ranks[0] for ranks in hosts.values()]
    leader, *neighbours = hosts[link.peers[link.rank].domain or link.rank]
    if link.rank != leader:
        return leader, []
    place = leaders.index(leader)
    steps = (1 << power for power in range(place.bit_length(), len(leaders).bit_length()))
    onward = [leaders[place + step] for step in steps if place + step < len(leaders)]
    return leaders[place - (1 << (place.bit_length() - 1))] if place else None, onward + neighbours


def _spread(link: Messages, subject: Subject, value: Any, root: int) -> Any:
    """One copy goes to each host, and is shared there. The root keeps `value`."""
    if link.size == 1:
        return value
    routes = _routes.setdefault(link, {})
    if root not in routes:
        routes[root] = _route(link, root)
    source, onward = routes[root]
    if source is None:
        payload = pack(value, definitions.worker_namespace)
    else:
        payload = link.receive_payload(source, subject)
    if onward:
        link.forward(payload, onward, subject)
    return value if source is None else unpack(payload)


def _deliver(link: Messages, subject: Subject, result: Any, root: int | None) -> Any:
    """Take rank 0's result to `root`, or to everyone."""
    if root is None:
        return _spread(link, subject, result, 0)
    if root == 0:
        return result
    if link.rank == 0:
        link.send(result, [root], subject)
    return link.receive(0, subject)[0] if link.rank == root else None


def _collect(link: Messages, subject: Subject, value: Any, root: int) -> list[Any] | None:
    if link.rank != root:
        link.send(value, [root], subject)
        return None
    return [value if r == root else link.receive(r, subject)[0] for r in range(link.size)]


def barrier(link: Messages) -> None:
    subject = _begin(link, "barrier", None)
    _spread(link, subject, _fold(link, subject, lambda *_: None, None), 0)


def broadcast(link: Messages, value: Any, root: int) -> Any:
    result = _spread(link, _begin(link, "broadcast", root), value, root)
    return copy.deepcopy(result) if link.rank == root else result


def reduce(link: Messages, fn: Callable[[Any, Any], Any], value: Any, root: int | None) -> Any:
    subject = _begin(link, "reduce", root)
    # `fn` may change or return its first operand, which on these ranks is the caller's own.
    own = copy.deepcopy(value) if link.rank % 2 == 0 else value
    return _deliver(link, subject, _fold(link, subject, fn, own), root)


def gather(link: Messages, value: Any, root: int | None) -> Any:
    subject = _begin(link, "gather", root)
    values = _collect(link, subject, value, root or 0)
    if values is not None:
        values[link.rank] = copy.deepcopy(value)
    return _spread(link, subject, values, 0) if root is None else values


def cat(link: Messages, value: Any, axis: int, root: int | None) -> Any:
    subject = link.begin_collective(f"cat(axis={axis}{'' if root is None else f', root={root}'})")
    values = _collect(link, subject, value, root or 0)
    joined = None if values is None else join(values, axis)
    return _spread(link, subject, joined, 0) if root is None else joined


def scatter(link: Messages, values: Sequence[Any] | None, root: int) -> Any:
    subject = _begin(link, "scatter", root)
    if link.rank == root:
        assert values is not None
        for rank, value in enumerate(values):
            link.send(value, [rank], subject)
    return link.receive(root, subject)[0]


def all_to_all(link: Messages, values: Sequence[Any]) -> list[Any]:
    subject = _begin(link, "all_to_all", None)
    if link.size > _MOST_FULLY_CONNECTED and link.mpi is None:
        return _all_to_all_in_hops(link, subject, values)
    for offset in range(link.size):  # staggered, so that no rank is everyone's first target
        rank = (link.rank + offset) % link.size
        link.send(values[rank], [rank], subject)
    return [link.receive(rank, subject)[0] for rank in range(link.size)]


def _all_to_all_in_hops(link: Messages, subject: Subject, values: Sequence[Any]) -> list[Any]:
    """Bruck's method: a value makes one hop for each bit of the distance that it has to go."""
    rank, size, namespace = link.rank, link.size, definitions.worker_namespace
    held = {far: pack(values[(rank + far) % size], namespace) for far in range(1, size)}
    for hop in (1 << bit for bit in range((size - 1).bit_length())):
        moving = [far for far in held if far & hop]
        lengths = pack([len(held[far]) for far in moving], None)
        buffers = [buffer for far in moving for buffer in held[far]]
        link.forward([*lengths, *buffers], [(rank + hop) % size], subject)
        arrived = iter(link.receive_payload((rank - hop) % size, subject))
        for far, length in zip(moving, unpack([next(arrived)]), strict=True):
            held[far] = list(islice(arrived, length))
    return [
        copy.deepcopy(values[rank]) if source == rank else unpack(held[(rank - source) % size])
        for source in range(size)
    ]


def _add_or_agree(left: Any, right: Any) -> Any:
    if isinstance(left, Large) and isinstance(right, Large) and left == right:
        return left
    return Large(None) if isinstance(left, Large) or isinstance(right, Large) else add(left, right)


def plus(link: Messages, value: Any, root: int | None) -> Any:
    subject = _begin(link, "plus", root)
    value = countable(value)
    if link.size == 1:
        return copy.deepcopy(value)
    is_large = (
        type(value) is np.ndarray
        and value.nbytes >= _LARGE_BYTES
        and value.dtype.kind in "iufc"
        and value.dtype.isnative
        and (link.size <= _MOST_FULLY_CONNECTED or link.mpi is not None)
    )
    offer = Large((value.shape, value.dtype.str)) if is_large else value
    total = _fold(link, subject, _add_or_agree, offer)
    verdict = _spread(link, subject, total if root is None or isinstance(total, Large) else None, 0)
    if not isinstance(verdict, Large):
        return verdict if root is None else _deliver(link, subject, total, root)
    if verdict.layout is None:
        return _deliver(link, subject, _fold(link, subject, add, value), root)
    if link.mpi is not None:
        return link.mpi.add_arrays(link, value, root)
    return _plus_by_slices(link, subject, value, root)


def _plus_by_slices(link: Messages, subject: Subject, array: Any, root: int | None) -> Any:
    """Reduce-scatter, then gather: each rank adds up one slice and passes it on."""
    slices = np.array_split(array.ravel(), link.size)
    others = [(link.rank + offset) % link.size for offset in range(1, link.size)]
    for rank in others:
        link.send(slices[rank], [rank], subject)
    wanted = root in (None, link.rank)
    result = np.empty(array.size if wanted else 0, array.dtype)
    places = np.array_split(result, link.size)
    total = places[link.rank] if wanted else np.empty_like(slices[link.rank])
    operands = (
        slices[rank] if rank == link.rank else link.receive(rank, subject)[0]
        for rank in range(link.size)
    )
    np.add(next(operands), next(operands), out=total)
    for operand in operands:
        total += operand
    link.send(total, [rank for rank in others if root in (None, rank)], subject)
    if not wanted:
        return None
    for rank in others:
        places[rank][:] = link.receive(rank, subject)[0]
    return result.reshape(array.shape)
