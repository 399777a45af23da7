"""Dask on the pool's own workers, and arrays spread over them.

The files here run on both sides. The rest is in `client` and `worker`.
"""
