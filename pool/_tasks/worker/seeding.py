"""Giving each task and iteration random numbers of its own."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterator

import numpy as np

from pool._spmd.current import use_rng
from pool._tasks.protocol import Seed
from pool._worker import generators


@contextlib.contextmanager
def seeded(seed: Seed | None) -> Iterator[Callable[[int], None]]:
    """Yields a function that gives every generator the state that belongs to an index."""
    if seed is None:
        # After np.random.seed(42) in a block, every worker would draw the same numbers.
        generators.seed(os.urandom(32))
        yield lambda index: None
        return
    entropy, generator = b"", None

    def reseed(index: int) -> None:
        nonlocal entropy, generator
        # A third of the time that a SeedSequence would take, in every iteration.
        entropy = hashlib.blake2b(f"{seed.value} {seed.stream} {index}".encode()).digest()
        generator = None
        generators.seed(entropy)

    def own_generator() -> np.random.Generator:
        nonlocal generator
        generator = generator or np.random.default_rng(int.from_bytes(entropy[32:]))
        return generator

    with use_rng(own_generator, seed.value):
        yield reseed
