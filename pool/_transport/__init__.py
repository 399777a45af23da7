"""Moving bytes between a pool's processes: by ZeroMQ, shared memory or a pipe.

Every process uses `sockets`. Mailboxes, with their segments and pipes, belong to the client and the
workers.
"""
