"""`%pool bench`: ping-pong and allreduce between the workers, and the pairs that are slow.

`timing` runs on the workers, and the rest in the client.
"""
