"""`spmd`: a worker's place in its block, its GPUs, and its calls to the other workers."""

import hashlib
import importlib
import operator
import os
import sys
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import numpy as np

from pool._common.errors import ConfigError, PoolError, PoolWarning
from pool._gpu import Gpu, visible_gpus
from pool._gpu.discovery import own_device
from pool._gpu.moving import device_of
from pool._spmd import checkpoints, collectives
from pool._spmd.communicator import Communicator
from pool._spmd.current import current_communicator, current_rng, current_seed, process, time_left

# What people write who know MPI or MATLAB.
_OTHER_NAMES = {
    **dict.fromkeys(["sum", "allreduce", "all_reduce"], "plus(value) or spmd.reduce(fn, value)"),
    **dict.fromkeys(["max", "min"], "reduce(fn, value), as in spmd.reduce(max, value)"),
    **dict.fromkeys(["index", "labindex", "Get_rank"], "rank"),
    **dict.fromkeys(["numlabs", "world_size", "Get_size"], "size"),
    **dict.fromkeys(["allgather", "all_gather"], "gather(value)"),
    "recv": "receive(source)",
    "bcast": "broadcast(value)",
    "sendrecv": "send_receive(value, dest, source)",
    "alltoall": "all_to_all(values)",
}


def _rank(comm: Communicator, value: Any, role: str) -> int:
    try:
        rank = operator.index(value)
    except TypeError:
        raise TypeError(f"{role} must be a rank, a whole number, not {value!r}") from None
    if not 0 <= rank < comm.size:
        raise ValueError(
            f"{role}={rank} is not a rank of this block, which has 0 to {comm.size - 1}. "
            "For a ring, write (spmd.rank + 1) % spmd.size."
        )
    return rank


def _optional_rank(comm: Communicator, value: Any, role: str) -> int | None:
    return None if value is None else _rank(comm, value, role)


def _tag(tag: Any) -> Hashable:
    try:
        return str(tag) if isinstance(tag, str) else operator.index(tag)
    except TypeError:
        raise TypeError(f"tag must be a whole number or a string, not {tag!r}") from None


def _plain_key(key: Any) -> object:
    if isinstance(key, tuple):
        return tuple(map(_plain_key, key))
    try:
        return str(key) if isinstance(key, str) else operator.index(key)
    except TypeError:
        raise TypeError(
            f"A stream's key must be a whole number, a string or a tuple of those, not {key!r}"
        ) from None


def _one_each(comm: Communicator, values: Any, call: str) -> list[Any]:
    if hasattr(type(values), "columns"):  # iterating would give their names
        raise TypeError(
            f"spmd.{call} needs a list with one value for each rank, not a data frame. To split "
            "its rows, pass [frame.iloc[rows] for rows in np.array_split(range(len(frame)), "
            "spmd.size)]."
        )
    if not isinstance(values, Iterable) or isinstance(values, Mapping | set):
        raise TypeError(f"spmd.{call} needs a list with one value for each rank, not {values!r}")
    listed = list(values)
    if len(listed) != comm.size:
        raise ValueError(
            f"spmd.{call} needs one value for each of the {comm.size} ranks, but got "
            f"{len(listed)}. To split an array, pass np.array_split(array, spmd.size)."
        )
    return listed


class Spmd:
    """A worker's view of its block: its `rank`, the block's `size`, and calls to the others.

    `%%spmd?` lists them. Outside any block it acts as a block of one worker.
    """

    __module__ = "pool"
    __slots__ = ()

    def __reduce__(self) -> str:
        return "spmd"  # by its public name

    def __repr__(self) -> str:
        return f"<spmd: rank {self.rank} of {self.size} on {self.host}>"

    if not TYPE_CHECKING:  # or every name would pass

        def __getattr__(self, name):
            if name not in _OTHER_NAMES:
                return object.__getattribute__(self, name)
            raise AttributeError(f"spmd has no {name!r}. Use spmd.{_OTHER_NAMES[name]}.")

    @property
    def rank(self) -> int:
        """This worker's number within the block, from 0."""
        return current_communicator().rank

    @property
    def size(self) -> int:
        """How many workers run the block."""
        return current_communicator().size

    @property
    def host(self) -> str:
        """The node that this worker runs on, as the scheduler names it."""
        return process.host

    def gpu_count(self) -> int:
        """How many GPUs CUDA gives this worker."""
        return len(visible_gpus())

    def gpus(self) -> list[Gpu]:
        """This worker's GPUs, in CUDA's order."""
        return list(visible_gpus())

    @property
    def gpu(self) -> Gpu | None:
        """This worker's own GPU, or None. It is device 0, unless `gpu_order="host"`."""
        gpus = visible_gpus()
        return gpus[own_device()] if gpus else None

    @property
    def xp(self) -> Any:
        """CuPy on a worker with a GPU, else NumPy."""
        if not visible_gpus() or process.has_cupy is False:
            return np
        try:
            return importlib.import_module("cupy")
        except ImportError as error:
            process.has_cupy = False
            message = (
                f"There is a GPU here, but CuPy does not load ({error}), so arrays stay on the "
                "CPU. %pool doctor says how to install the CuPy that fits."
            )
            warnings.warn(message, PoolWarning, stacklevel=2)
            return np

    @property
    def rng(self) -> np.random.Generator:
        """A generator independent of every other worker's. `open --seed` makes it repeatable."""
        return current_rng()

    def stream(self, key: int | str | tuple[Any, ...]) -> np.random.Generator:
        """A new generator that depends only on `key` and the seed: the loop's, or the pool's."""
        if (seed := current_seed()) is None:
            raise ConfigError("spmd.stream needs a seed. Give --seed to the loop or to %pool open.")
        text = repr((operator.index(seed), _plain_key(key)))
        return np.random.default_rng(int.from_bytes(hashlib.blake2b(text.encode()).digest()))

    @property
    def time_left(self) -> float | None:
        """The seconds until the job reaches its time limit, or None if it has none."""
        return time_left()

    def checkpoint(
        self, folder: str | os.PathLike[str], value: Any, every: str | float | timedelta = "10m"
    ) -> bool:
        """Save each rank's `value` in `folder` if that is due, and return whether it was.

        All ranks call it. It is due once in `every`, such as "10m", and once as the time limit
        nears. `every=0` saves now. `spmd.restore(folder)` gives the value back.
        """
        comm = current_communicator()
        with comm.meter.communicating:
            return checkpoints.checkpoint(comm, folder, value, every)

    def restore(self, folder: str | os.PathLike[str]) -> Any:
        """This rank's value from the last `checkpoint` there, or None. All ranks call it.

        `spmd.rng` goes back to its state at that checkpoint.
        """
        comm = current_communicator()
        with comm.meter.communicating:
            return checkpoints.restore(comm, folder)

    @property
    def comm(self) -> Any:
        """An mpi4py communicator of the block's ranks, in a pool opened with `--mpi`."""
        comm = current_communicator()
        if comm.mpi is not None:
            comm.meter.unseen = "spmd.comm"
            return comm.mpi.communicator()
        # MPI is never started from here: completion reads every attribute.
        library = sys.modules.get("mpi4py.MPI")
        if comm.size == 1 and library is not None and library.Is_initialized():
            return library.COMM_SELF
        advice = "%pool close, then add --mpi to %pool open"
        if not comm.block:  # and the pool may well have MPI
            advice = "use it in a %%spmd cell of a pool that was opened with --mpi"
        raise _NoCommunicator(
            f"spmd.comm needs a block in an MPI pool: {advice}. "
            "spmd.send, spmd.receive, spmd.plus and the other calls work without it."
        )

    def send(self, value: Any, dest: int | Iterable[int], tag: int | str = 0) -> None:
        """Send a snapshot of `value` to one rank or several. Never waits for the receiver."""
        comm = current_communicator()
        ranks = dest if type(dest) is not int and isinstance(dest, Iterable) else [dest]
        with comm.meter.communicating:
            comm.send(value, [_rank(comm, rank, "dest") for rank in ranks], _tag(tag))

    def receive(self, source: int | None = None, tag: int | str | None = None) -> Any:
        """Wait for the oldest matching message. `None` matches any source, or any tag."""
        comm = current_communicator()
        subject = None if tag is None else _tag(tag)
        with comm.meter.communicating:
            return comm.receive(_optional_rank(comm, source, "source"), subject)[0]

    def probe(self, source: int | None = None, tag: int | str | None = None) -> bool:
        """Whether `receive` would return at once."""
        comm = current_communicator()
        subject = None if tag is None else _tag(tag)
        with comm.meter.communicating, comm.meter.waiting:  # a loop around it is a wait
            return comm.probe(_optional_rank(comm, source, "source"), subject)

    def send_receive(
        self, value: Any, dest: int | None, source: int | None, tag: int | str = 0
    ) -> Any:
        """Send to `dest`, then receive from `source`. `None` skips that half."""
        _optional_rank(current_communicator(), source, "source")
        if dest is not None:
            self.send(value, dest, tag)
        return None if source is None else self.receive(source, tag)

    def barrier(self) -> None:
        """Wait until every rank has called it."""
        comm = current_communicator()
        with comm.meter.communicating:
            collectives.barrier(comm)

    def broadcast(self, value: Any = None, root: int = 0) -> Any:
        """The value of rank `root`, on every rank. All call it; the others need no `value`."""
        comm = current_communicator()
        with comm.meter.communicating, device_of(value):
            return collectives.broadcast(comm, value, _rank(comm, root, "root"))

    def reduce(self, fn: Callable[[Any, Any], Any], value: Any, root: int | None = None) -> Any:
        """Combine the ranks' values in rank order with `fn`, as in `spmd.reduce(max, value)`.

        All ranks call it, and `fn` must be associative. With `root`, the other ranks get `None`.
        """
        if not callable(fn):
            raise TypeError("spmd.reduce takes the function first, as in spmd.reduce(max, value)")
        comm = current_communicator()
        with comm.meter.communicating, device_of(value):
            return collectives.reduce(comm, fn, value, _optional_rank(comm, root, "root"))

    def plus(self, value: Any, root: int | None = None) -> Any:
        """The sum of the ranks' values. All ranks call it. With `root`, the others get `None`."""
        comm = current_communicator()
        with comm.meter.communicating, device_of(value):
            return collectives.plus(comm, value, _optional_rank(comm, root, "root"))

    def cat(self, value: Any, axis: int = 0, root: int | None = None) -> Any:
        """The ranks' arrays, lists or data frames, joined along `axis` in rank order.

        All ranks call it. With `root`, the other ranks get `None`.
        """
        comm = current_communicator()
        with comm.meter.communicating, device_of(value):
            return collectives.cat(comm, value, axis, _optional_rank(comm, root, "root"))

    def scatter(self, values: Iterable[Any] | None = None, root: int = 0) -> Any:
        """Hand out the `values` of rank `root`, one to each rank. All ranks call it."""
        comm = current_communicator()
        root = _rank(comm, root, "root")
        listed = _one_each(comm, values, "scatter") if comm.rank == root else None
        with comm.meter.communicating:
            return collectives.scatter(comm, listed, root)

    def gather(self, value: Any, root: int | None = None) -> Any:
        """A list of the ranks' values. All ranks call it. With `root`, the others get `None`."""
        comm = current_communicator()
        with comm.meter.communicating, device_of(value):
            return collectives.gather(comm, value, _optional_rank(comm, root, "root"))

    def all_to_all(self, values: Iterable[Any]) -> list[Any]:
        """Send `values[r]` to each rank r, and return what each sent here. All ranks call it."""
        comm = current_communicator()
        with comm.meter.communicating:
            return collectives.all_to_all(comm, _one_each(comm, values, "all_to_all"))

    def local_part(self, array: Any) -> Any:
        """This worker's piece of a distributed array, sparse matrix, frame or xarray object."""
        from pool._arrays.worker.pieces import local_part

        return local_part(array)

    def global_indices(self, array: Any, axis: int | None = None) -> Any:
        """Where this worker's piece lies in the whole: a slice per axis, or a range for `axis`.

        Given a shape, it is this rank's even share of the rows.
        """
        from pool._arrays.worker.pieces import global_indices

        return global_indices(array, axis)


class _NoCommunicator(PoolError, AttributeError):
    """`spmd.comm` is not available.

    Also an AttributeError, so that completion and `inspect` pass over it.
    """


_NoCommunicator.__name__ = PoolError.__name__  # which is what the user can catch


spmd = Spmd()
