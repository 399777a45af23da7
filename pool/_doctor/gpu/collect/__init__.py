"""Collect the facts about GPUs. Runs in each worker, in their supervisor, or in the client."""
