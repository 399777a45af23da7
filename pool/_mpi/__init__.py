"""Launching the MPI job whose ranks are a pool's workers, and explaining its failures.

Supervisors and workers share this, and the network doctor uses it for its side job.
"""
