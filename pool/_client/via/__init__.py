"""A pool that is reached through one run of the system's ssh.

`link` runs in the client, and `bridge` at the far end of ssh. They only copy bytes between the
client and the head, so the pool's own encryption runs from end to end. `askpass` is run by ssh.
"""
