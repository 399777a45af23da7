"""A parallel pool for Jupyter."""
