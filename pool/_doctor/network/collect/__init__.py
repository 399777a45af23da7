"""Collect the facts about the network. Runs in each worker, or in the client with no pool."""
