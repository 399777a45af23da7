"""Opening, steering and using a pool. Runs in the client: a kernel, a script or the panel.

`launch` starts a head, `connection` talks to it, and `control` steers the pool through that. An
owner also has a `session`, which runs blocks on the `workers`.
"""
