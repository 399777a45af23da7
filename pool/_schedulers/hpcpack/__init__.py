"""A pool as a Microsoft HPC Pack job, through the head node's REST API.

Like every backend, it runs in the client and the head, and gives a supervisor its placement.
"""
