"""Collect facts, and try targets in a `child`. Runs in each worker, and in the client."""
