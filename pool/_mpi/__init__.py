"""Pools whose workers are the ranks of an MPI job."""
