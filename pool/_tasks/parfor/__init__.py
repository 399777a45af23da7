"""`%%parfor`: one `for` loop, run in parallel with the serial loop's results.

The loop is analysed and rewritten in the client. Only `body` and `keys.make_body` run on workers.

Workers never update the notebook's variables, nor copies of them. Where the body says
`total += x` or `out[i] = x`, a worker records `x`, and the notebook runs that statement itself, in
the serial order. So floats round as in the serial loop whatever the pool's size, and any container
or operator works. The cost accepted is that every term travels, not one partial sum for a chunk.
"""

from pool._tasks.parfor.plan import run_parfor

__all__ = ["run_parfor"]
