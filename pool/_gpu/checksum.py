"""Telling whether a CuPy array has been written to."""

import functools
from typing import Any

import numpy as np

from pool._gpu.moving import cupy, device_of

_THREADS = 2**16


def checksum(array: Any) -> list[int]:
    """A digest of the array's values. It reads them in place, since a copy may not fit."""
    with device_of(array):
        array = array.T if array.flags.f_contiguous else array
        sums = cupy().empty(min(array.size, _THREADS), np.uint64)
        parts = (array.real, array.imag) if array.itemsize > 8 else (array,)
        words = (cupy().atleast_1d(part).view(f"u{part.itemsize}") for part in parts)
        return [int(_kernel()(part, part.size, sums).sum()) for part in words]


@functools.cache
def _kernel() -> Any:
    """Each word is mixed with its place (splitmix64), so that swaps and sign changes show."""
    body = """
        total = 0;
        for (long long place = i; place < count; place += _ind.size()) {
            unsigned long long mixed = words[place] + place * 0x9E3779B97F4A7C15ull;
            mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9ull;
            mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EBull;
            total += mixed ^ mixed >> 31;
        }
    """
    return cupy().ElementwiseKernel("raw T words, int64 count", "uint64 total", body, "checksum")
