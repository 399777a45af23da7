"""Every use of ipyparallel's and ipykernel's internals, guarded by tests/ipyparallel."""
