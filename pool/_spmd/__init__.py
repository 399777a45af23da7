"""The `spmd` object, and the messages and collectives among a block's ranks.

This runs in workers. In the client, `spmd` acts as a block of one worker.
"""
