"""Every use of ipyparallel and of ipykernel's internals, guarded by tests/ipyparallel.

`controller` runs in the head, `engine` in a worker, and `client` and `tickets` in the client.
"""
