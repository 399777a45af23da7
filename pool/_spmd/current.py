"""What this process and this thread are running, which `spmd` answers for."""

import contextlib
import socket
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from pool._spmd.communicator import Communicator


@dataclass
class _Process:
    """What `spmd` knows of this process."""

    host: str = field(default_factory=socket.gethostname)
    rng: np.random.Generator | None = None
    block: Communicator | None = None
    has_cupy: bool | None = None
    seed: int | None = None  # the pool's
    ends: float | None = None  # when running code is stopped, as the owner last said
    is_renewed: bool = False
    least_ends: float = 0  # what it said in an earlier job no longer holds
    on_restore: Callable[[], None] = lambda: None


process = _Process()
_thread = threading.local()


def become_worker(host: str, rng: np.random.Generator, seed: int | None) -> None:
    process.host, process.rng, process.seed = host, rng, seed


def time_left() -> float | None:
    if process.ends is None and not process.least_ends:
        return None
    return max(0.0, max(process.ends or 0, process.least_ends) - time.time())


def current_seed() -> int | None:
    """The running loop's seed, or else the pool's."""
    seed: int | None = getattr(_thread, "seed", None)
    return process.seed if seed is None else seed


@contextlib.contextmanager
def use_communicator(comm: Communicator) -> Iterator[None]:
    """Make `comm` the running block's for a while."""
    process.block = comm
    try:
        yield
    finally:
        process.block = None


@contextlib.contextmanager
def use_rng(
    make_generator: Callable[[], np.random.Generator], seed: int | None = None
) -> Iterator[None]:
    """On this thread, make `spmd.rng` whatever `make_generator` returns at each read."""
    before, _thread.make_rng = getattr(_thread, "make_rng", None), make_generator
    earlier, _thread.seed = getattr(_thread, "seed", None), seed
    try:
        yield
    finally:
        _thread.make_rng, _thread.seed = before, earlier


def stay_outside_blocks() -> None:
    """Mark this thread as no part of any block that its worker may be running."""
    _thread.is_outside = True


def current_communicator() -> Communicator:
    """The running block's communicator, or else this thread's own, of one rank."""
    if process.block is not None and not getattr(_thread, "is_outside", False):
        return process.block
    if not hasattr(_thread, "alone"):
        _thread.alone = Communicator()
    alone: Communicator = _thread.alone
    return alone


def current_rng() -> np.random.Generator:
    make: Callable[[], np.random.Generator] | None = getattr(_thread, "make_rng", None)
    if make is not None:
        return make()
    if process.rng is None:
        process.rng = np.random.default_rng()
    return process.rng
