"""What a task does on a worker. `pool._worker.tasks` loads and runs it."""
