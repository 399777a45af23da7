"""The messages that steer a pool and run its blocks, as types. Runs in all of them.

`control` is between a client and the head, `node` between the head and a supervisor, and `blocks`
between the owner and a worker.
"""
