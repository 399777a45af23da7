"""Collectives of CuPy arrays from GPU to GPU, in a pool that was opened with `nccl`.

NCCL waits for ever for a rank that does not come, and tells nobody. So the ranks first agree, by
the pool's own messages, and a deadlock is proved there as usual. They meet once more when each has
its memory, and only then enter NCCL. That costs three rounds of small messages for each call.
"""

import contextlib
import importlib
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from pool._common.errors import PoolWarning, TransferError
from pool._gpu import visible_gpus
from pool._gpu.moving import cupy, is_gpu_array, to_device
from pool._spmd.communicator import Communicator

is_on = False  # set as the worker starts

# NCCL adds complex numbers as pairs of real ones. It has no 16-bit integers.
_TYPES = {
    **{name: name for name in ("int8", "uint8", "int32", "uint32", "int64", "uint64")},
    **{name: name for name in ("float16", "float32", "float64")},
    "complex64": "float32",
    "complex128": "float64",
}
_POLL_SECONDS = 1e-4

Form = tuple[tuple[int, ...], str]  # an array's shape and dtype
Everyones = Callable[[Any], list[Any]]  # takes this rank's value, and gives all the ranks'


class Seat(NamedTuple):
    """What one rank would bring to an NCCL group."""

    card: str = ""  # the UUID of its current GPU
    version: str = ""
    lack: str = ""  # what it has in place of a GPU and NCCL


class _Link(NamedTuple):
    """An NCCL communicator, and the id that all its ranks share."""

    id: Any
    communicator: Any


# By the ranks' addresses and cards, so a replaced worker gets a new one.
_links: dict[object, _Link] = {}
_noticed: set[str] = set()


def _library() -> Any:
    return importlib.import_module("cupy.cuda.nccl")


def own_seat() -> Seat:
    if not (gpus := visible_gpus()):
        return Seat(lack="no GPU")
    try:
        code = _library().get_version()
        version = f"{code // 10000}.{code // 100 % 100}.{code % 100}"
        return Seat(gpus[cupy().cuda.Device().id].uuid, version)
    except Exception as error:
        return Seat(lack=f"no NCCL that CuPy can load ({error}); install the NCCL for its CUDA")


def obstacle(seats: Sequence[Seat]) -> str:
    """Why these ranks cannot use NCCL. Empty if they can."""
    first_on: dict[str, int] = {}
    for rank, seat in enumerate(seats):
        if seat.lack:
            return f"rank {rank} has {seat.lack}"
        if (first := first_on.setdefault(seat.card, rank)) != rank:
            return (
                f"ranks {first} and {rank} share a GPU, which NCCL refuses; use one worker for "
                "each GPU"
            )
    return ""


def agree(comm: Communicator, values: Sequence[Any] | None, everyones: Everyones) -> "Group | None":
    """The ranks as a group, or None on all of them. `values` is None on a rank that sends none."""
    forms: list[Form] | None = None
    if all(map(is_gpu_array, values or ())):
        forms = [(value.shape, value.dtype.name) for value in values or ()]
    if None in (offers := everyones(forms)):
        return None
    seat = own_seat()
    key = tuple(comm.peers), seat.card
    seats, known = zip(*everyones((seat, key in _links and _links[key].id)), strict=True)
    if why := obstacle(seats):
        if comm.rank == 0 and why not in _noticed:
            _noticed.add(why)
            text = f"CuPy arrays go through host memory, and not by NCCL: {why}."
            warnings.warn_explicit(text, PoolWarning, "spmd", 0)
        return None
    if not known[0] or any(other != known[0] for other in known):
        _drop(key)
        name = everyones(_library().get_unique_id() if comm.rank == 0 else None)[0]
        with _explaining(key):
            _links[key] = _Link(name, _library().NcclCommunicator(comm.size, name, comm.rank))
    return Group(comm, key, offers, everyones)


def _drop(key: object) -> None:
    if link := _links.pop(key, None):
        link.communicator.abort()


@contextlib.contextmanager
def _explaining(key: object) -> Iterator[None]:
    """After any failure or interrupt, end the kernels that still wait for other ranks."""
    try:
        yield
    except BaseException as error:
        _drop(key)
        if isinstance(error, _library().NcclError):
            raise TransferError(
                f"NCCL failed ({error}). Open the pool with --env NCCL_DEBUG=INFO to learn why, "
                "or without --nccl."
            ) from None
        raise


class Group:
    """The ranks of one collective call, which know the forms of each other's arrays."""

    def __init__(
        self, comm: Communicator, key: object, forms: list[list[Form]], everyones: Everyones
    ) -> None:
        self._comm = comm
        self._key = key
        self._forms = forms
        self._everyones = everyones

    @property
    def can_add(self) -> bool:
        first = self._forms[0]
        return first[0][1] in _TYPES and all(forms == first for forms in self._forms)

    def plus(self, value: Any, root: int | None) -> Any:
        own, total = _packed(value), cupy().empty(value.shape, value.dtype)
        kind = getattr(_library(), f"NCCL_{_TYPES[value.dtype.name].upper()}")
        count = value.size * (2 if value.dtype.kind == "c" else 1)
        operands = own.data.ptr, total.data.ptr, count, kind, _library().NCCL_SUM
        with self._entering() as (link, stream):
            if root is None:
                link.allReduce(*operands, stream)
            else:
                link.reduce(*operands, root, stream)
        return total if root in (None, self._comm.rank) else None

    def broadcast(self, value: Any, root: int) -> Any:
        is_root = self._comm.rank == root
        array = value.copy("C") if is_root else cupy().empty(*self._forms[root][0])
        with self._entering() as (link, stream):
            at = array.data.ptr
            link.broadcast(at, at, array.nbytes, _library().NCCL_UINT8, root, stream)
        return array

    def gather(self, value: Any, root: int | None) -> list[Any]:
        """All the ranks' arrays. With a root, the other ranks get none."""
        ranks, own = range(self._comm.size), _packed(value)
        outgoing = {rank: own for rank in ranks if root in (None, rank)}
        is_wanted = self._comm.rank in outgoing
        return self._exchange(outgoing, [forms[0] for forms in self._forms] if is_wanted else [])

    def all_to_all(self, values: Sequence[Any]) -> list[Any]:
        outgoing = dict(enumerate(map(_packed, values)))
        return self._exchange(outgoing, [forms[self._comm.rank] for forms in self._forms])

    def _exchange(self, outgoing: dict[int, Any], incoming: list[Form]) -> list[Any]:
        own, library = self._comm.rank, _library()
        arrivals = [
            outgoing[own].copy() if rank == own else cupy().empty(*form)
            for rank, form in enumerate(incoming)
        ]
        with self._entering() as (link, stream):
            library.groupStart()
            try:
                for call, arrays in (link.send, outgoing.items()), (link.recv, enumerate(arrivals)):
                    for rank, array in arrays:
                        if rank != own and array.size:
                            call(array.data.ptr, array.nbytes, library.NCCL_UINT8, rank, stream)
            finally:
                library.groupEnd()
        return arrivals

    @contextlib.contextmanager
    def _entering(self) -> Iterator[tuple[Any, int]]:
        """Meet, let the caller launch its calls, and wait for them in a way that can be stopped."""
        stream, link = cupy().cuda.get_current_stream(), _links[self._key].communicator
        self._everyones(None)
        with _explaining(self._key):
            yield link, stream.ptr
            with self._comm.meter.waiting:
                while not stream.done:
                    link.check_async_error()
                    time.sleep(_POLL_SECONDS)


def _packed(array: Any) -> Any:
    """The array in one stretch of the current device's memory."""
    array = to_device(array)
    return array if array.flags.c_contiguous else array.copy("C")
