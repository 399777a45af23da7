"""Debugging, completion, profiling and logging across the workers. This runs in the client.

Requests go by the workers' lines, and `pool._protocol.debug` has the events that come back.
"""
