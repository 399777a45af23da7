"""Claiming and running tasks. Runs in a worker. Start with `serving`."""
