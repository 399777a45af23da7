"""A worker's global random generators: Python's, NumPy's, CuPy's and PyTorch's.

Blocks must go on drawing what they would have, whichever tasks came this way.
"""

import contextlib
import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from pool._gpu import cupy_internals

_set_aside: contextlib.ExitStack | None = None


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


def set_aside() -> None:
    """Save the blocks' states, once for a whole run of tasks: it takes longer than a small one."""
    global _set_aside
    if _set_aside is None:
        _set_aside = contextlib.ExitStack()
        _set_aside.enter_context(restored())


def bring_back() -> None:
    global _set_aside
    if _set_aside is not None:
        _set_aside.close()
        _set_aside = None
