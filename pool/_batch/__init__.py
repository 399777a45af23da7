"""Notebooks as batch runs: here, or as scheduler jobs that outlive the terminal."""
