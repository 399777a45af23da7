"""Independent pieces of work: futures, `map` and parallel loops.

The files here run on both sides. The rest is in `client`, `worker` and `parfor`.

A task travels as a block does, and the same signal stops it. It differs in that it waits in a queue
for any free worker, so it takes along a snapshot of the variables that it reads.
"""
