"""Notebooks as batch runs: here, or as scheduler jobs that outlive the terminal.

This runs in the client: the `pool` command, the Jupyter server, or a submitted run's own job
(`__main__`).
"""
