"""HTCondor: a pool as jobs of its own, or inside the slot that the notebook runs in."""
