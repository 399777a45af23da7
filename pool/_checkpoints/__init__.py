"""How checkpoints are stored. Workers write and read them, and the client takes fingerprints."""
