"""Seeding CuPy's global generators, without importing CuPy or starting CUDA.

`cupy.random.seed` would make a generator on the GPU at once. So CuPy's private table of them is
replaced by one that makes each at its first use. tests/gpu/test_seeds.py fails if that changes.
"""

import contextlib
import hashlib
import importlib
from collections.abc import Iterator
from typing import Any

from pool._common.importing import AfterImport

_MODULE = "cupy.random._generator"


class _Generators(dict[int, Any]):
    """By device."""

    entropy = b""

    def get(self, device: int, _: object = None) -> Any:
        if device not in self:
            seed = hashlib.blake2b(self.entropy + bytes([device]), digest_size=8).digest()
            self[device] = importlib.import_module(_MODULE).RandomState(int.from_bytes(seed))
        return self[device]


_generators = _Generators()


def install() -> None:
    """From now on, CuPy's generators in this process follow `seed`."""
    AfterImport(_MODULE, lambda module: setattr(module, "_random_states", _generators)).install()


def seed(entropy: bytes) -> None:
    _generators.clear()
    _generators.entropy = entropy


@contextlib.contextmanager
def restored() -> Iterator[None]:
    """Undoes `seed` on leaving."""
    entropy, before = _generators.entropy, dict(_generators)
    try:
        yield
    finally:
        seed(entropy)
        _generators.update(before)
