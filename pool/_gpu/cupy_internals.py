"""What a worker changes inside CuPy, without importing it or starting CUDA. See tests/gpu.

`cupy.random.seed` would make a generator on the GPU at once. So CuPy's private table of them is
replaced by one that makes each at its first use. The only other use of CuPy's private parts
is in `probes/cupy_internals.py`, which runs without this package.
"""

import contextlib
import hashlib
import importlib
from collections.abc import Iterator
from typing import Any

from pool._common.importing import AfterImport
from pool._gpu import context
from pool._gpu.discovery import own_device

_MODULE = "cupy.random._generator"


class _Generators(dict[int, Any]):
    """By device."""

    entropy = b""

    def get(self, device: int, _: object = None) -> Any:
        if device not in self:
            # Counted from the worker's own, which differs between workers in the host's order.
            place = str(device - own_device()).encode()
            seed = hashlib.blake2b(self.entropy + place, digest_size=8).digest()
            self[device] = importlib.import_module(_MODULE).RandomState(int.from_bytes(seed))
        return self[device]


_generators = _Generators()


def install() -> None:
    """Have CuPy's generators follow `seed`, and its errors name their device, once it is loaded."""
    AfterImport("cupy", _mark_full_devices).install()
    AfterImport(_MODULE, lambda module: setattr(module, "_random_states", _generators)).install()


def seed(entropy: bytes) -> None:
    _generators.clear()
    _generators.entropy = entropy


@contextlib.contextmanager
def seed_restored() -> Iterator[None]:
    """Undoes `seed` on leaving."""
    entropy, before = _generators.entropy, dict(_generators)
    try:
        yield
    finally:
        seed(entropy)
        _generators.update(before)


def _mark_full_devices(cupy: Any) -> None:
    """Have CuPy's OutOfMemoryError note its device, which may not be current once it is caught."""
    kind = cupy.cuda.memory.OutOfMemoryError
    initialise = kind.__init__

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        initialise(self, *args, **kwargs)
        self.pool_device = context.current_device()

    kind.__init__ = __init__
