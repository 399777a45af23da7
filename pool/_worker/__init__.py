"""What runs on a compute node: the supervisor, its forker, and the workers."""
