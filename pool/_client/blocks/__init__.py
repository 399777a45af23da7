"""The notebook's side of spmd blocks: variables in, Composites out, and what went wrong."""
