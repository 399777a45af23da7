"""Every use of ipyparallel and of ipykernel's internals, guarded by tests/ipyparallel.

`controller` runs in the head, `engine` in a worker, and `client` in the client.
"""
