"""Every use of ipyparallel's and ipykernel's internals. tests/test_ipp_internals.py guards them."""
