"""Dask on the pool's own workers, and arrays spread over them."""
