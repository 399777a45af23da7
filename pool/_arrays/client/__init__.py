"""Dask's scheduler and client, and the making of distributed arrays. Runs in the client."""
