"""Every message between the pool's processes, as a type. Runs in all of them.

`control` is between a client and the head, `node` between the head and a supervisor, and `blocks`
between the owner and a worker.
"""
