"""Every use of ipyparallel's and ipykernel's internals. tests/ipyparallel/test_internals.py guards them."""
