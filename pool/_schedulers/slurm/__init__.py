"""Slurm: a batch job of its own (`batch`), or steps in the surrounding allocation (`step`)."""
