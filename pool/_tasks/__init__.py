"""Independent pieces of work: futures, `map` and parallel loops."""
