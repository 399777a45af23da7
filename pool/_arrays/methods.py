"""`Pool`'s methods for Dask and distributed arrays."""

from pool._base import BasePool


class ArrayMethods(BasePool):
    pass
