"""Calls that every rank of a block makes together."""

import copy
import operator
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from pool._serialization import definitions
from pool._serialization.pickling import Large, pack, unpack
from pool._spmd import nccl
from pool._spmd.communicator import Communicator, Subject
from pool._spmd.operators import add, countable, join

# From here on, spreading the additions over all ranks repays the extra round.
_LARGE_BYTES = 2**20
# In a larger block, a connection between every two ranks would take gigabytes.
_MOST_FULLY_CONNECTED = 32
# Working one out takes a pass over all ranks, so it is done once for each block and root.
_routes: WeakKeyDictionary[Communicator, dict[int, tuple[int | None, list[int]]]] = (
    WeakKeyDictionary()
)


def _begin(comm: Communicator, name: str, root: int | None) -> Subject:
    return comm.begin_collective(f"{name}({'' if root is None else f'root={root}'})")


def _fold(comm: Communicator, subject: Subject, fn: Callable[[Any, Any], Any], value: Any) -> Any:
    """Combine values up a binomial tree, in rank order. Only rank 0's result means anything."""
    step = 1
    while step < comm.size:
        if comm.rank & step:
            comm.send(value, [comm.rank - step], subject)
            return None
        if comm.rank + step < comm.size:
            value = fn(value, comm.receive(comm.rank + step, subject)[0])
        step *= 2
    return value


def _route(comm: Communicator, root: int) -> tuple[int | None, list[int]]:
    """From whom this rank hears, and whom it tells: a binomial tree over hosts, then each host."""
    hosts: dict[object, list[int]] = {}
    for rank in [root, *(rank for rank in range(comm.size) if rank != root)]:
        hosts.setdefault(comm.peers[rank].domain or rank, []).append(rank)
    leaders = [ranks[0] for ranks in hosts.values()]
    leader, *neighbours = hosts[comm.peers[comm.rank].domain or comm.rank]
    if comm.rank != leader:
        return leader, []
    place = leaders.index(leader)
    steps = (1 << power for power in range(place.bit_length(), len(leaders).bit_length()))
    onward = [leaders[place + step] for step in steps if place + step < len(leaders)]
    return leaders[place - (1 << (place.bit_length() - 1))] if place else None, onward + neighbours


def _spread(comm: Communicator, subject: Subject, value: Any, root: int) -> Any:
    """Give the root's value to every rank.

    One copy goes to each host, and is shared there. The root keeps `value`.
    """
    if comm.size == 1:
        return value
    routes = _routes.setdefault(comm, {})
    if root not in routes:
        routes[root] = _route(comm, root)
    source, onward = routes[root]
    if source is None:
        payload = pack(value, definitions.worker_namespace)
    else:
        payload = comm.receive_payload(source, subject)
    if onward:
        comm.forward(payload, onward, subject)
    return value if source is None else unpack(payload)


def _deliver(comm: Communicator, subject: Subject, result: Any, root: int | None) -> Any:
    """Take rank 0's result to `root`, or to everyone."""
    if root is None:
        return _spread(comm, subject, result, 0)
    if root == 0:
        return result
    if comm.rank == 0:
        comm.send(result, [root], subject)
    return comm.receive(0, subject)[0] if comm.rank == root else None


def _collect(comm: Communicator, subject: Subject, value: Any, root: int) -> list[Any] | None:
    if comm.rank != root:
        comm.send(value, [root], subject)
        return None
    return [value if r == root else comm.receive(r, subject)[0] for r in range(comm.size)]


def _by_nccl(
    comm: Communicator, subject: Subject, values: Sequence[Any] | None
) -> nccl.Group | None:
    """The ranks as an NCCL group, if they agree that it can carry their `values`."""
    if not nccl.is_on or comm.size == 1:
        return None

    def everyones(value: Any) -> Any:
        return _spread(comm, subject, _fold(comm, subject, operator.add, [value]), 0)

    return nccl.agree(comm, values, everyones)


def barrier(comm: Communicator) -> None:
    subject = _begin(comm, "barrier", None)
    _spread(comm, subject, _fold(comm, subject, lambda *_: None, None), 0)


def broadcast(comm: Communicator, value: Any, root: int) -> Any:
    subject = _begin(comm, "broadcast", root)
    if group := _by_nccl(comm, subject, [value] if comm.rank == root else None):
        return group.broadcast(value, root)
    result = _spread(comm, subject, value, root)
    return copy.deepcopy(result) if comm.rank == root else result


def reduce(comm: Communicator, fn: Callable[[Any, Any], Any], value: Any, root: int | None) -> Any:
    subject = _begin(comm, "reduce", root)
    # `fn` may change or return its first operand, which on these ranks is the caller's own.
    own = copy.deepcopy(value) if comm.rank % 2 == 0 else value
    return _deliver(comm, subject, _fold(comm, subject, fn, own), root)


def gather(comm: Communicator, value: Any, root: int | None) -> Any:
    subject = _begin(comm, "gather", root)
    values = _collect(comm, subject, value, root or 0)
    if values is not None:
        values[comm.rank] = copy.deepcopy(value)
    return _spread(comm, subject, values, 0) if root is None else values


def cat(comm: Communicator, value: Any, axis: int, root: int | None) -> Any:
    subject = comm.begin_collective(f"cat(axis={axis}{'' if root is None else f', root={root}'})")
    if group := _by_nccl(comm, subject, [value]):
        arrays = group.gather(value, root)
        return join(arrays, axis) if arrays else None
    values = _collect(comm, subject, value, root or 0)
    joined = None if values is None else join(values, axis)
    return _spread(comm, subject, joined, 0) if root is None else joined


def scatter(comm: Communicator, values: Sequence[Any] | None, root: int) -> Any:
    subject = _begin(comm, "scatter", root)
    if comm.rank == root:
        assert values is not None
        for rank, value in enumerate(values):
            comm.send(value, [rank], subject)
    return comm.receive(root, subject)[0]


def all_to_all(comm: Communicator, values: Sequence[Any]) -> list[Any]:
    subject = _begin(comm, "all_to_all", None)
    if group := _by_nccl(comm, subject, values):
        return group.all_to_all(values)
    if comm.size > _MOST_FULLY_CONNECTED and comm.mpi is None:
        return _all_to_all_in_hops(comm, subject, values)
    for offset in range(comm.size):  # staggered, so that no rank is everyone's first target
        rank = (comm.rank + offset) % comm.size
        comm.send(values[rank], [rank], subject)
    return [comm.receive(rank, subject)[0] for rank in range(comm.size)]


def _all_to_all_in_hops(comm: Communicator, subject: Subject, values: Sequence[Any]) -> list[Any]:
    """Exchange values over few connections.

    Bruck's method: a value makes one hop for each bit of the distance that it has to go.
    """
    rank, size, namespace = comm.rank, comm.size, definitions.worker_namespace
    held = {far: pack(values[(rank + far) % size], namespace) for far in range(1, size)}
    for hop in (1 << bit for bit in range((size - 1).bit_length())):
        moving = [far for far in held if far & hop]
        lengths = pack([len(held[far]) for far in moving], None)
        buffers = [buffer for far in moving for buffer in held[far]]
        comm.forward([*lengths, *buffers], [(rank + hop) % size], subject)
        arrived = iter(comm.receive_payload((rank - hop) % size, subject))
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


def plus(comm: Communicator, value: Any, root: int | None) -> Any:
    subject = _begin(comm, "plus", root)
    value = countable(value)
    if comm.size == 1:
        return copy.deepcopy(value)
    if (group := _by_nccl(comm, subject, [value])) and group.can_add:
        return group.plus(value, root)
    is_large = (
        type(value) is np.ndarray
        and value.nbytes >= _LARGE_BYTES
        and value.dtype.kind in "iufc"
        and value.dtype.isnative
        and (comm.size <= _MOST_FULLY_CONNECTED or comm.mpi is not None)
    )
    offer = Large((value.shape, value.dtype.str)) if is_large else value
    total = _fold(comm, subject, _add_or_agree, offer)
    verdict = _spread(comm, subject, total if root is None or isinstance(total, Large) else None, 0)
    if not isinstance(verdict, Large):
        return verdict if root is None else _deliver(comm, subject, total, root)
    if verdict.layout is None:
        return _deliver(comm, subject, _fold(comm, subject, add, value), root)
    if comm.mpi is not None:
        return comm.mpi.add_arrays(comm, value, root)
    return _plus_by_slices(comm, subject, value, root)


def _plus_by_slices(comm: Communicator, subject: Subject, array: Any, root: int | None) -> Any:
    """Reduce-scatter, then gather: each rank adds up one slice and passes it on."""
    slices = np.array_split(array.ravel(), comm.size)
    others = [(comm.rank + offset) % comm.size for offset in range(1, comm.size)]
    for rank in others:
        comm.send(slices[rank], [rank], subject)
    wanted = root in (None, comm.rank)
    result = np.empty(array.size if wanted else 0, array.dtype)
    places = np.array_split(result, comm.size)
    total = places[comm.rank] if wanted else np.empty_like(slices[comm.rank])
    operands = (
        slices[rank] if rank == comm.rank else comm.receive(rank, subject)[0]
        for rank in range(comm.size)
    )
    np.add(next(operands), next(operands), out=total)
    for operand in operands:
        total += operand
    comm.send(total, [rank for rank in others if root in (None, rank)], subject)
    if not wanted:
        return None
    for rank in others:
        places[rank][:] = comm.receive(rank, subject)[0]
    return result.reshape(array.shape)
