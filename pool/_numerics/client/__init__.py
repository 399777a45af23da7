"""The notebook's half: checking arguments, and planning results."""
