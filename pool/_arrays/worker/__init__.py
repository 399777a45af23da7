"""Dask's worker, and the pieces that it holds. Runs in a worker."""
