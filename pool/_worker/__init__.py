"""The worker: one process for each rank, which runs the user's code. Start with `main`."""
