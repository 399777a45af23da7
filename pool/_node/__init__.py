"""The supervisor: one process on each node of the job, which starts and watches its workers.

Start with `supervisor`. `forker` runs in a child of it, which is the workers' parent.
"""
