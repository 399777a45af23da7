"""A worker's global random generators: Python's, NumPy's, CuPy's and PyTorch's."""

import contextlib
import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from pool._gpu import cupy_internals
from pool._spmd.current import current_rng


def _torch_generators() -> list[Any]:
    torch = sys.modules.get("torch")
    if torch is None or not hasattr(torch, "__config__"):  # it may be only half imported
        return []
    return [torch.default_generator, *torch.cuda.default_generators]


def seed(entropy: bytes) -> None:
    """Seed them all, from at least 32 bytes."""
    np.random.seed(np.frombuffer(entropy, "<u4", 4))
    random.seed(int.from_bytes(entropy[16:32]))
    cupy_internals.seed(entropy)
    for generator in _torch_generators():
        generator.manual_seed(int.from_bytes(entropy[12:20]))


@contextlib.contextmanager
def restored() -> Iterator[None]:
    """Put them back afterwards."""
    legacy, plain = np.random.get_state(legacy=False), random.getstate()
    torchs = [(generator, generator.get_state()) for generator in _torch_generators()]
    try:
        with cupy_internals.seed_restored():
            yield
    finally:
        np.random.set_state(legacy)
        random.setstate(plain)
        for generator, state in torchs:
            generator.set_state(state)


def states() -> tuple[Any, ...]:
    """Where `spmd.rng` and all but CuPy's stand, for another process."""
    torchs = [generator.get_state().numpy() for generator in _torch_generators()]
    legacy = np.random.get_state(legacy=False)
    return current_rng().bit_generator.state, legacy, random.getstate(), torchs


def set_states(saved: tuple[Any, ...]) -> None:
    current_rng().bit_generator.state, legacy, plain, torchs = saved
    np.random.set_state(legacy)
    random.setstate(plain)
    for generator, state in zip(_torch_generators(), torchs, strict=False):
        generator.set_state(sys.modules["torch"].from_numpy(state))
