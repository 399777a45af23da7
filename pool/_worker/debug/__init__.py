"""A worker's side of debugging, completion, profiling and logging. See `pool._client.debug`."""
