"""HTCondor: a pool as jobs of its own, or inside the slot that the notebook runs in.

Like every backend, it runs in the client and the head, and gives a supervisor its placement.
"""
