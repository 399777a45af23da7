"""Small helpers that import nothing else of the package. Runs in every process."""
