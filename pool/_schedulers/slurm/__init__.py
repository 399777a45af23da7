"""Slurm: a batch job of its own (`batch`), or steps in the surrounding allocation (`step`).

Like every backend, it runs in the client and the head, and gives a supervisor its placement.
"""
