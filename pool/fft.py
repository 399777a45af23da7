"""Fourier transforms of distributed arrays, on the workers' CPUs or GPUs. The names are NumPy's."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pool._api.numerics import current_arrays
from pool._numerics.client.fourier import transform as _transform

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

__all__ = ["fft2", "fftn", "ifft2", "ifftn"]


def fftn(a: "ArrayLike", *, axes: Sequence[int] | None = None, norm: str | None = None) -> Any:
    """The transform along `axes`, by default all, as a distributed array."""
    return _transform(current_arrays(), a, axes, norm, inverse=False)


def ifftn(a: "ArrayLike", *, axes: Sequence[int] | None = None, norm: str | None = None) -> Any:
    """The inverse of `fftn`."""
    return _transform(current_arrays(), a, axes, norm, inverse=True)


def fft2(a: "ArrayLike", *, axes: Sequence[int] = (-2, -1), norm: str | None = None) -> Any:
    """The transform along two axes, by default the last two, as a distributed array."""
    return _transform(current_arrays(), a, axes, norm, inverse=False)


def ifft2(a: "ArrayLike", *, axes: Sequence[int] = (-2, -1), norm: str | None = None) -> Any:
    """The inverse of `fft2`."""
    return _transform(current_arrays(), a, axes, norm, inverse=True)
